"""Creates or updates a Space: the whole dashboard, or one run's report as a static page."""

import re
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from envs.sources.folder import find_app
from training.hub.distribution import own_files, requirements
from training.hub.quote import is_local
from training.models.hub_client import create_repository, hub
from training.reports.export import export
from training.store import storage
from training.store.example import EXAMPLE_ID
from training.store.home import open_run
from training.store.inputs import visible_files

FEATURED = "featured"
BARE = {".gitattributes", "README.md", "index.html", "style.css"}  # what a new Space may have
OWN_FOLDERS = ("envlab/", "envs/", "training/", "ui/", "environment/", f"{FEATURED}/")
APP = 'from ui.dashboard import launch\n\nif __name__ == "__main__":\n    launch()\n'
SHORT_DESCRIPTION = "Check, play and train OpenEnv environments with GRPO"
Files = dict[str, Path | bytes]


def front_matter() -> dict[str, Any]:
    return {
        "title": "envlab",
        "sdk": "gradio",
        "sdk_version": metadata.version("gradio"),
        "python_version": "3.11",
        "app_file": "app.py",
        "hf_oauth": True,
        "short_description": SHORT_DESCRIPTION,
    }


def deploy(
    space: str,
    env: str | None = None,
    run: str | None = None,
    gpu: bool = False,
    static: bool = False,
    private: bool = False,
) -> str:
    """Returns the Space's address. It rents no hardware: `gpu` only adds what a GPU needs to the requirements."""
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", space):
        raise EnvlabError(f"Name the Space as owner/name, not {space}.")
    if static and not run:
        raise EnvlabError("A static Space shows one run's report. Name the run with --run.")
    if run and open_run(run).report() is None:
        raise EnvlabError(f"The run {run} has no verdict to feature: it is {open_run(run).state().status}.")
    with tempfile.TemporaryDirectory() as scratch:
        variables: dict[str, str] = {}
        files = _report(run or "", Path(scratch)) if static else _dashboard(env, run, gpu, Path(scratch), variables)
        with hub(f"deploy {space}") as api, disable_progress_bars():
            sdk = "static" if static else "gradio"
            address = create_repository(api, space, private, repo_type="space", space_sdk=sdk)
            present = api.list_repo_files(space, repo_type="space")
            if "ui/dashboard.py" not in present and (others := sorted(set(present) - BARE)):
                raise EnvlabError(f"The Space {space} holds something else, such as {others[0]}. Name a new one.")
            if not static:
                for name, value in (variables | {"ENVLAB_OWNERS": _owners(api, space)}).items():
                    api.add_space_variable(space, name, value)
            operations: list[Any] = [CommitOperationAdd(name, content) for name, content in files.items()]
            operations += [CommitOperationDelete(n) for n in present if n.startswith(OWN_FOLDERS) and n not in files]
            api.create_commit(space, operations, commit_message="Deploy envlab", repo_type="space")
    return str(address)


def _owners(api: HfApi, space: str) -> str:
    """Whoever deploys is an owner, also of an organisation's Space, and earlier owners stay."""
    earlier = api.get_space_variables(space).get("ENVLAB_OWNERS")
    return ",".join(dict.fromkeys([*(earlier.value.split(",") if earlier else []), api.whoami()["name"]]))


def _readme(front: dict[str, Any], text: str) -> bytes:
    return f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\n{text}\n".encode()


def _report(run: str, scratch: Path) -> Files:
    front = {"title": "envlab report", "sdk": "static", "app_file": "index.html"}
    readme = _readme(front, "The report of a GRPO run, made by envlab.")
    return {"index.html": export(run, "report", scratch)[0], "README.md": readme}


def _dashboard(env: str | None, run: str | None, gpu: bool, scratch: Path, variables: dict[str, str]) -> Files:
    files: Files = {
        **own_files(),
        "app.py": APP.encode(),
        "README.md": _readme(front_matter(), f"{SHORT_DESCRIPTION}, and prove the gain."),
        "requirements.txt": requirements(gpu).encode(),
        "packages.txt": b"bubblewrap\n",
    }
    source = read_source(env) if env else None
    if source and source.kind == "url" and is_local(source.name):
        raise EnvlabError(f"A Space cannot reach {source.name}. Give the server's folder, or its own Space.")
    name = source.name if source else "triage"
    if source and source.kind == "folder":
        folder = Path(source.name)
        find_app(folder)
        name = f"./environment/{folder.name}"
        files |= {f"{name[2:]}/{file.relative_to(folder).as_posix()}": file for file in visible_files(folder)}
    if run and run != EXAMPLE_ID:
        storage.save(open_run(run), scratch, with_checkpoint=False)
        files |= {f"{FEATURED}/{file.relative_to(scratch).as_posix()}": file for file in visible_files(scratch)}
    variables |= {"ENVLAB_ENVS": name, "ENVLAB_RUN": run or EXAMPLE_ID}
    return files
