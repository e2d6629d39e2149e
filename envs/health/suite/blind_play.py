"""Checks that a policy which ignores the observation cannot score as well as the best play that was seen."""

from envs.core.records import mean_score
from envs.health.best_play import SHOW_GOOD_PLAY, matches_best_play, on_which_tasks
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, passed, skipped, warned


def adversarial_floor(context: CheckContext) -> Finding:
    policy = context.blind.best
    episodes = context.blind.best_episodes
    scores = [episode.score or 0 for episode in context.scored_episodes()]
    mean = mean_score(episodes)
    if policy is None or mean is None:
        return skipped("No blind policy was scored.")
    if matches_best_play(context, episodes):
        return warned(
            "Blind play pays",
            f"A policy that ignores the observation, {policy}, scored {mean:.3g}: "
            f"about the best seen {on_which_tasks(context, episodes)}.",
            f"Make the right action depend on the task, and charge for guessing. {SHOW_GOOD_PLAY}",
            episodes[0],
        )
    detail = f"The best blind policy, {policy}, scored {mean:.3g}; the best episode seen scored {max(scores):.3g}."
    return passed(detail, episodes[0])


CHECK = CheckDefinition(
    id="statistical.adversarial_floor",
    title="Blind play",
    run=adversarial_floor,
    is_cheap=False,
)
