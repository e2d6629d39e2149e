"""The list of all checks."""

from envs.health.definition import CheckDefinition
from envs.health.suite import (
    action_schema,
    blind_play,
    capacity,
    invalid_action,
    isolation,
    latency,
    leakage,
    observation_schema,
    persistence,
    prompt,
    rewards,
    seeds,
    signal,
    startup,
    termination,
    variety,
)

# They run in this order, and share one budget of requests.
CHECKS: list[CheckDefinition] = [
    startup.CHECK,
    action_schema.CHECK,
    observation_schema.CHECK,
    prompt.CHECK,
    persistence.CHECK,
    isolation.CHECK,
    capacity.CHECK,
    seeds.CHECK,
    rewards.CHECK,
    termination.CHECK,
    invalid_action.CHECK,
    signal.CHECK,
    blind_play.CHECK,
    leakage.CHECK,
    variety.CHECK,
    latency.CHECK,
]


def find_check(check_id: str) -> CheckDefinition | None:
    """The check with this id. A stored run may hold an id that this version does not have."""
    return next((definition for definition in CHECKS if definition.id == check_id), None)
