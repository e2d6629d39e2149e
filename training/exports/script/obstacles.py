"""Decides whether a run's script can do without envlab."""

from envs import bundled
from envs.schema.normalise import Schema
from training.exports.script.source import without_credentials
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

OTHER_DIALECTS = {
    "mcp": "the environment's actions are MCP tools",
    "http_session": "the server is played over HTTP, and not over OpenEnv's WebSocket",
    "http_global": "the server is played over HTTP, and not over OpenEnv's WebSocket",
    "python": "the environment is a Python class",
    "in_process": "the environment is a table",
}


def obstacle(store: RunStore) -> str | None:
    """Why the script needs envlab, in words that follow "because", or None if it does not."""
    spec = store.spec()
    health = store.health()
    if health is None or health.dialect is None:
        return "the run has not examined its environment"
    if health.dialect != "websocket" and spec.env.source not in bundled.NAMES:
        return OTHER_DIALECTS[health.dialect]
    if recorded_schema(store) is None:
        return "the run has not recorded its environment's actions"

    applied_by_envlab = {
        "env.data": spec.env.data,
        "env.judge": spec.env.judge,
        "env.render": spec.env.render,
        "reward.functions": spec.reward.functions,
        "reward.shaping": spec.reward.shaping,
        "reward.weights": spec.reward.weights,
        "actions.patterns": spec.actions.format == "text",
    }
    if used := [f"`{key}`" for key, value in applied_by_envlab.items() if value]:
        return f"the run sets {' and '.join(used)}"
    if without_credentials(spec.actions.fix) != spec.actions.fix:
        return "`actions.fix` holds a credential, which would be written out with the actions"
    if any(assumption.kind == "reward" and assumption.subject == "reward" for assumption in health.assumptions):
        return "the server's reward is an object, and not a number"
    if not store.page(EpisodeFilter(phase="train"), size=1).total:
        return "the run has no training episodes, from which to take tasks that are not held out"
    return None


def recorded_schema(store: RunStore) -> Schema | None:
    """The environment's action schema. The example run has it only in its health report."""
    health = store.health()
    return store.action_schema() or (health.action_schema if health else None)
