"""Finds the fields that a prompt's settings name, and that the environment's observations do not have."""

from collections.abc import Sequence

from envs.core.records import Observation
from envs.core.rendering import unknown_paths
from envs.health.context import PromptView
from envs.play.environment import Environment


def misspelt_field(environment: Environment, view: PromptView, seen: Sequence[Observation]) -> str | None:
    """A message about the first unknown field that is close to a real one, or None.

    A misspelt field would hide the task from the model, and the run would only look too hard.
    """
    for path, meant in unknown_fields(environment, view, seen).items():
        if meant and meant not in view.paths:
            return f"`{view.setting}` names `{path}`, which the observation does not have. Did you mean `{meant}`?"
    return None


def unknown_fields(environment: Environment, view: PromptView, seen: Sequence[Observation]) -> dict[str, str]:
    """Each named path that is neither seen nor declared, with the real path nearest to it, or "" if none is near."""
    declared = (environment.observation_schema or {}).get("properties", {})
    # A list or an object that was always empty may hold anything.
    exempt = {*view.added, *_always_empty(seen)}
    paths = [path for path in view.paths if path.partition(".")[0] not in exempt]
    return unknown_paths(paths, seen, declared)


def _always_empty(seen: Sequence[Observation]) -> set[str]:
    names = {name for observation in seen for name in observation}
    return {name for name in names if all(observation.get(name) in (None, [], {}) for observation in seen)}
