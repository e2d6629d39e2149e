"""What a machine does for others: serve an environment, join a run, or host the dashboard as a Space."""

from envs import bundled
from envs.core.errors import EnvlabError
from envs.play.pool import MAX_SESSIONS
from envs.sources.address import read_source
from envs.sources.connect import connect
from training.hub.deploy import FEATURED
from training.hub.distribution import PACKAGES
from training.pipeline.processes import read_config, start_processes
from training.spec.run_spec import RunSpec
from training.store import storage


def serve_environment(spec: RunSpec, host: str, port: int) -> None:
    """Runs an environment as an OpenEnv server, until the process is interrupted."""
    # Imported here because OpenEnv's server takes seconds to load, which every other command would pay.
    import uvicorn

    from envs.bundled import base
    from training.pipeline import server

    source = read_source(spec.env.source)
    if source.direct_url:
        raise EnvlabError(f"{source.name} is a server already.")
    if source.kind == "bundled":
        uvicorn.run(base.create_app(bundled.load(spec.env)), host=host, port=port, access_log=False)
        return
    with connect(spec, "envlab serve", MAX_SESSIONS) as environment:
        uvicorn.run(server.create_app(environment), host=host, port=port, access_log=False)


def join_run(accelerate_config: str) -> int:
    """Runs this machine's processes of a run that machine 0 has started, and returns their exit status."""
    if not read_config(accelerate_config).get("machine_rank"):
        raise EnvlabError(
            f"{accelerate_config} is for machine 0. There, give it to a run as `train.accelerate_config`."
        )
    return start_processes(accelerate_config).wait()


def restore_featured_run() -> list[str]:
    """Restores the run that `deploy` shipped with this Space. Returns the ids of those that are damaged."""
    return storage.restore(PACKAGES / FEATURED)


def has_lasting_storage() -> bool:
    """Whether `ENVLAB_STORAGE` is set, so that runs outlive this machine's disk."""
    return storage.storage() is not None
