"""Keeps a run's metrics off a public Space, unless that is asked for."""

from huggingface_hub.errors import RepositoryNotFoundError

from envs.core.errors import EnvlabError
from training.models.hub_client import hub
from training.spec.run_spec import TrackerSpec


def require_private_unless_asked(trackers: TrackerSpec) -> None:
    """Trackio makes a new Space as private as it is told, but logs to one that exists whatever its visibility."""
    if "trackio" not in trackers.log_to or not trackers.space or trackers.public:
        return
    with hub(f"look up the Space {trackers.space}") as api:
        space = trackers.space if "/" in trackers.space else f"{api.whoami()['name']}/{trackers.space}"
        try:
            is_private = api.space_info(space).private
        except RepositoryNotFoundError:
            return
    if not is_private:
        raise EnvlabError(f"The Space {space} is public. Set `trackers.public` to log to it, or name another.")
