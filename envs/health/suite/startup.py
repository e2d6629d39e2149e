"""Checks that the environment resets, and answers an action."""

from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.faults import refused_every_action
from envs.health.finding import Finding, failed, passed, warned

DIALECT_PHRASES = {
    "in_process": "in process",
    "python": "in a Python process of its own",
    "websocket": "over OpenEnv's WebSocket",
    "mcp": "through MCP tools",
    "http_session": "over HTTP with session ids",
    "http_global": "over HTTP with one global episode",
}


def startup(context: CheckContext) -> Finding:
    environment = context.environment
    episodes = context.solo_episodes
    # A server that refuses every action does answer. The checks of actions and of termination report it.
    not_refused = [episode for episode in episodes if not refused_every_action(episode)]
    lost = [episode for episode in not_refused if episode.end_reason == "lost"]
    played = [episode for episode in episodes if episode.turns and episode not in lost]
    if len(lost) == len(episodes):
        return failed(
            "Every episode is lost", f"Every episode was lost: {lost[0].detail}", "See the server's log.", lost[0]
        )
    if not played:
        return failed(
            "Episodes end at the reset", "Every reset returns `done`.", "Return `done: false` from reset.", episodes[0]
        )

    how = DIALECT_PHRASES.get(environment.dialect, f"through {environment.dialect}")
    detail = f"{environment.name} resets and steps {how}."
    replayed = sum(episode.replays > 0 for episode in not_refused)
    if replayed:
        return warned(
            "Episodes are interrupted",
            f"{detail} {replayed} of {len(episodes)} episodes were interrupted and had to be replayed.",
            "A run replays such episodes too, at the cost of time. See the server's log.",
            lost[0] if lost else played[0],
        )
    return passed(detail, played[0])


CHECK = CheckDefinition(
    id="runtime.startup",
    title="Connection",
    run=startup,
    blocks_training=True,
    is_prerequisite=True,
)
