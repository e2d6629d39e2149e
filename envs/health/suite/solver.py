"""Checks that the environment's solver, or its oracle, reaches success."""

from envs.core.records import mean_score
from envs.core.scoring import FULL_MARKS, is_success
from envs.health.context import CheckContext, best_first
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, passed, skipped, warned

MIN_SUCCESS_RATE = 0.75  # Of 16 tasks. Good play may still lose some to chance.
FIX = "Read the episode. Either the solver is wrong, or the grader refuses a right answer."


def oracle_max(context: CheckContext) -> Finding:
    episodes = context.oracle_episodes
    if not episodes:
        return skipped("There is no solver. `env.solver` names one.")
    mean = mean_score(episodes)
    if mean is None:
        return warned(
            "The solver gets no score", f"No episode was scored. {episodes[0].detail or ''}", FIX, episodes[0]
        )

    threshold, origin = context.workload.success, "`eval.success`"
    if threshold is None:
        threshold, origin = context.declared_best, "the declared maximum"
    if threshold is None:
        chance = mean_score(context.sample)
        if chance is not None and mean <= chance:
            detail = f"The solver scored {mean:.3g}, and random play {chance:.3g}."
            return warned("The solver does no better than chance", detail, FIX, best_first(episodes)[-1])
        if not all(is_success(episode, FULL_MARKS) for episode in episodes):
            return skipped(f"The solver scored {mean:.3g}. Set `eval.success` to say whether that is a success.")
        return passed(f"The solver scored {mean:.3g}, and at least 1 on each of {len(episodes)} tasks.")

    failures = [episode for episode in episodes if not is_success(episode, threshold)]
    detail = f"The solver reached {origin}, {threshold:g}, on {len(episodes) - len(failures)} of {len(episodes)} tasks."
    if len(episodes) - len(failures) < MIN_SUCCESS_RATE * len(episodes):
        return warned("The solver does not succeed", detail, FIX, failures[0])
    return passed(detail)


CHECK = CheckDefinition(id="semantic.oracle_max", title="Solver", run=oracle_max, is_cheap=False)
