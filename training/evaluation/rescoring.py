"""Puts the episodes of a comparison on one scale, and finds what counts as a success on it."""

from envs.core.records import Action, Episode, Turn, canonical
from envs.core.scoring import FULL_MARKS, Floors, set_scores
from training.evaluation.records import EvaluationContext

MAX_TURNS_COMPARED = 50


def rescore(episodes: list[Episode], context: EvaluationContext) -> None:
    """Scores the episodes again, together and in place.

    An unfinished episode's score is capped by the worst play that went further, so it depends on which other
    episodes are known. Scoring them together gives both sides of a comparison the same cap.
    """
    if context.is_seeded:
        _mark_server_failures(episodes)
    set_scores(episodes, context.reward, Floors())


def _mark_server_failures(episodes: list[Episode]) -> None:
    """Marks an episode as lost if its last action was refused, though accepted at the same point of the same task."""
    tasks_with_refusals = {episode.task for episode in episodes if episode.turns and _was_refused(episode.turns[-1])}
    episodes = [episode for episode in episodes if episode.task in tasks_with_refusals]
    accepted = set()
    for episode in episodes:
        for number, turn in enumerate(episode.turns[:MAX_TURNS_COMPARED], 1):
            if not turn.error:
                accepted.add((episode.task, canonical(_accepted_actions(episode.turns[:number]))))

    for episode in episodes:
        if not episode.turns or episode.end_reason not in ("invalid_action", "max_turns"):
            continue
        last = episode.turns[-1]
        if (
            _was_refused(last)
            and (episode.task, canonical([*_accepted_actions(episode.turns), last.action])) in accepted
        ):
            episode.end_reason = "lost"
            episode.detail = f"The server refused an action that it took at another time, saying: {last.error}"


def _was_refused(turn: Turn) -> bool:
    return bool(turn.error) and not turn.fault  # A reply with a fault was never sent.


def _accepted_actions(turns: list[Turn]) -> list[Action | None]:
    return [turn.action for turn in turns if not turn.error]


def success_threshold(episodes: list[Episode], context: EvaluationContext, tolerance: float) -> float | None:
    """The score that counts as a success: the user's, or else 1 if the scores look like marks out of 1.

    Scores that stay between 0 and 1 are not enough: a game that charges for each move never pays a win in full.
    """
    if context.success is not None:
        return context.success
    scores = [episode.score for episode in episodes if episode.score is not None]
    if not scores or max(scores) > FULL_MARKS + tolerance:
        return None
    if context.reward.reduce == "sum" and any(map(_has_several_positive_rewards, episodes)):
        return None  # Where rewards add up over turns, a sum of 1 is no more special than any other.
    reaches_full_marks = max(scores) >= FULL_MARKS - tolerance
    return FULL_MARKS if reaches_full_marks or not any(scores) else None


def _has_several_positive_rewards(episode: Episode) -> bool:
    return sum((turn.reward or 0) > 0 for turn in episode.turns) > 1
