"""The list of all checks."""

from envs.health.definition import CheckDefinition
from envs.health.suite import (
    action_schema,
    blind_play,
    capacity,
    gameability,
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
    solver,
    startup,
    termination,
    variety,
)

# They run in this order, and share one budget of requests. The last has a budget of its own.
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
    solver.CHECK,
    blind_play.CHECK,
    leakage.CHECK,
    variety.CHECK,
    latency.CHECK,
    gameability.CHECK,
]

# Findings are listed in this order, after any failure that blocks training. First come those with which a model learns
# the wrong thing, then those with which it learns little or its result means little, and last those that cost time.
BY_HARM: list[CheckDefinition] = [
    gameability.CHECK,
    leakage.CHECK,
    blind_play.CHECK,
    persistence.CHECK,
    isolation.CHECK,
    invalid_action.CHECK,
    solver.CHECK,
    prompt.CHECK,
    action_schema.CHECK,
    rewards.CHECK,
    termination.CHECK,
    variety.CHECK,
    signal.CHECK,
    seeds.CHECK,
    startup.CHECK,
    observation_schema.CHECK,
    capacity.CHECK,
    latency.CHECK,
]


def find_check(check_id: str) -> CheckDefinition | None:
    """The check with this id. A stored run may hold an id that this version does not have."""
    return next((definition for definition in CHECKS if definition.id == check_id), None)
