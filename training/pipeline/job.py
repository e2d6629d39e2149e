"""The program of a Hugging Face Job: runs a worker on the unpacked bundle, and uploads the run as it goes.

`training/hub/relay.py` starts it, and downloads what it uploads.
"""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

from envs.core.secrets import without_secrets
from envs.user_code.reference import ROOT_MARKER
from training.hub.shipping import unpacked
from training.hub.uploader import Uploader
from training.pipeline.launch import spawn
from training.pipeline.worker_log import logging_to_stdout
from training.spec.gpus import flavor_gpu, why_gpu_is_unused
from training.spec.run_spec import RunSpec
from training.spec.settings import changed
from training.store.home import stores
from training.store.run_store import RunStore

logger = logging.getLogger("training.pipeline.job")  # `__name__` is `__main__` here.


@logging_to_stdout()
def main(repository: str) -> None:
    [store] = stores()
    store.log_path.write_text("")
    uploader = Uploader(store, repository)
    flavor = store.spec().job.flavor or ""
    if flavor_gpu(flavor) and (reason := why_gpu_is_unused()):
        store.update(status="failed", error=f"The job on {flavor} was ended at once. {reason} Try another flavor.")
    else:
        uploader.follow(_start_worker(store))
    try:
        uploader.finish()
    finally:
        logger.info(f"The end of worker.log:\n{store.log_tail()}")


def _start_worker(store: RunStore) -> subprocess.Popen[bytes]:
    spec = _spec_for_this_machine(store.spec())
    store.save_spec(spec, store.provenance())
    if spec.env.source == "office" and not shutil.which("bwrap"):
        subprocess.call("apt-get update -qq && apt-get install -qq -y bubblewrap", shell=True)
    return spawn(store)


def _spec_for_this_machine(spec: RunSpec) -> RunSpec:
    """The spec with the bundle's copies in place of the user's files. The local worker tracks and publishes."""
    changes = unpacked(json.loads(Path("changes.json").read_text()), "files", Path.cwd())
    source = Path(changes.get("env.source", ""))
    if "env.source" in changes and source.is_dir():
        python = _install(_pip_arguments(source))
    else:
        # A project of code has its requirements at its top.
        listed = sorted(marker.with_name("requirements.txt") for marker in Path("files").glob(f"*/{ROOT_MARKER}"))
        python = _install([word for path in listed if path.exists() for word in ("-r", str(path))])
    return changed(
        spec, changes | {"env.python": python, "job.flavor": None, "trackers.log_to": [], "publish.repo": None}
    )


def _install(requirements: list[str]) -> str | None:
    """Installs the user's requirements, if any, apart from envlab's. Returns the interpreter that has them."""
    if not requirements:
        return None
    subprocess.check_call([sys.executable, "-m", "venv", "--system-site-packages", "server-venv"])
    python = str(Path("server-venv/bin/python").absolute())
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", *requirements], env=without_secrets())
    return python


def _pip_arguments(folder: Path) -> list[str]:
    if (folder / "pyproject.toml").exists():
        return [str(folder)]
    for path in (folder / "requirements.txt", folder / "server" / "requirements.txt"):
        if path.exists():
            return ["-r", str(path)]
    return []


if __name__ == "__main__":
    main(sys.argv[1])
