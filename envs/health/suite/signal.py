"""Checks that different play earns different scores on one task. Otherwise a group ties, and its advantages are 0."""

from envs.core.records import Episode
from envs.health.best_play import SHOW_GOOD_PLAY, scores_by_task
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, counted, passed, skipped, warned

MIN_SPREAD = 0.01  # Scores that differ by less may differ only through noise.


def training_signal(context: CheckContext) -> Finding:
    episodes = context.scored_episodes()
    if not episodes:
        return skipped("No episode was scored.")
    spreads = {task: max(scores) - min(scores) for task, scores in scores_by_task(episodes).items() if len(scores) > 1}
    compared = [episode for episode in episodes if episode.task in spreads]
    varied = [episode for episode in compared if spreads[episode.task] > context.tolerance]
    best = max(episodes, key=lambda episode: episode.score or 0)

    tasks = counted(context.identity.count(compared), "task")
    if not context.seeded:
        # Without seeds, each reset is a task of its own, so only the episodes as a whole can be judged.
        where = f"In {len(compared)} episodes"
    elif varied:
        where = f"On {context.identity.count(varied)} of {tasks}"
    else:
        where = f"On {tasks}"

    if not varied:
        if best is context.example and _beats_all_others(best, episodes):
            detail = f"Random and blind play always tied, and the example of good play scored {best.score:g}."
            return passed(detail, best)
        return warned(
            "All play earns the same",
            f"{where}, every try earned the same, so groups of such play would tie. "
            "The reward may ignore the action, or the task may only be too hard for random play.",
            f"{SHOW_GOOD_PLAY} If it is only hard, probe with a model, or pay for partial progress.",
            episodes[0],
        )
    widest = max(spreads.values())
    if widest < MIN_SPREAD:
        return warned(
            "Scores barely differ",
            f"{where}, scores differed by at most {widest:.2g}. Training rescales any "
            "difference, so it would learn whatever causes this one, noise included.",
            f"If rewards are meant to be so small, nothing needs mending. {SHOW_GOOD_PLAY}",
            best,
        )
    if not context.seeded:
        return passed(f"{where}, scores differed, up to {best.score:g}. Without seeds, the tasks may be why.", best)
    return passed(f"{where}, different play earned different scores, up to {best.score:g}.", best)


def _beats_all_others(best: Episode, episodes: list[Episode]) -> bool:
    return all((episode.score or 0) < (best.score or 0) for episode in episodes if episode is not best)


CHECK = CheckDefinition(id="statistical.training_signal", title="Training signal", run=training_signal, is_cheap=False)
