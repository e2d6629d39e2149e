"""A report in words: its sentence, and the cautions that go with it."""

import math
from collections.abc import Iterator

from envs.core.records import Episode, mean_score, valid_rate
from envs.health.report import counted
from training.evaluation.pairing import Sides, groups_by_task, unpair
from training.evaluation.records import Evaluation
from training.evaluation.significance import SignificanceTest
from training.store.report import Report, Summary

MIN_TASKS = 6  # With five, the paired test's smallest p-value is 2 / 32, which is above 0.05.
MIN_CHANGED_TASKS = 10
MIN_NOTABLE_SHARE = 0.1
VERDICT_WORDS = {"improved": "Improved", "worse": "Worse", "no_detectable_change": "No detectable change"}


def sentence(report: Report, test: SignificanceTest | None, episodes: int) -> str:
    """The result in one sentence. `episodes` is how many of the last evaluation's episodes it rests on."""
    if report.withheld:
        return f"No verdict: {report.withheld}."
    if report.after.mean is None:
        return "No held-out episode could be scored, so there is nothing to compare."
    tasks = counted(report.n, "held-out task")
    if episodes > report.n:
        tasks += f" ({episodes} episodes)"
    if test is None or report.delta is None:
        return f"The mean score of {report.after.policy} is {report.after.mean:.3g} on {tasks}."

    delta = report.delta
    decimals = _decimals(max(abs(delta.low), abs(delta.high)))
    before = mean_score(test.sample.before)
    after = mean_score(test.sample.after)
    kind = "paired" if report.paired else "unpaired"
    return (
        f"{VERDICT_WORDS[test.outcome]}: the mean score went from {before:.{decimals}f} to {after:.{decimals}f}, "
        f"a change of {delta.mean:+.{decimals}f} "
        f"(95% {kind} interval {delta.low:+.{decimals}f} to {delta.high:+.{decimals}f}) on {tasks}."
    )


def _decimals(size: float) -> int:
    """Enough decimal places to show two significant digits of `size`."""
    if size >= 0.1 or size == 0:
        return 2
    return max(4, 1 - math.floor(math.log10(size)))


def dropped_task_cautions(before: Evaluation, after: Evaluation, test: SignificanceTest) -> Iterator[str]:
    """A caution if the test leaves out tasks or tries that only one side played."""
    if len(test.sides.before) == len(before.episodes) and len(test.sides.after) == len(after.episodes):
        return
    if groups_by_task(before.episodes).keys() == groups_by_task(after.episodes).keys():
        yield "The two had different numbers of tries at each task. Only as many as both had are compared."
    else:
        yield (
            f"The two were evaluated on different tasks, in {len(before.episodes)} and {len(after.episodes)} episodes. "
            "Only the tasks that both played are compared."
        )


def comparison_cautions(report: Report, test: SignificanceTest) -> Iterator[str]:
    """Cautions that the test is weak, or that the change may not be one of skill."""
    if test.why_unpaired:
        yield f"The test is unpaired, and so less sensitive: {test.why_unpaired}."

    changed = test.identity.count(pair.after for pair in test.scored_pairs if test.change(pair))
    if report.n < MIN_TASKS:
        yield (
            f"The sample is too small to tell: {counted(report.n, 'distinct task')}, and a verdict needs {MIN_TASKS}. "
            "Raise `eval.episodes`, or give the environment more tasks."
        )
    elif report.paired and 0 < changed < MIN_CHANGED_TASKS:
        yield f"The score changed on only {changed} of the tasks, which is little to go on. Raise `eval.episodes`."

    if report.verdict == "improved" and _gain_is_only_in_format(test):
        yield "The gain is only in format: on episodes without an invalid action, no gain is detectable."

    finished_before = (report.before.finished_share or 0) if report.before else 0
    finished_after = report.after.finished_share or 0
    if abs(finished_after - finished_before) >= MIN_NOTABLE_SHARE and not _holds_where_both_finished(test):
        yield (
            f"{finished_before:.0%} of episodes finished before and {finished_after:.0%} after, "
            "so a change may lie in whether the policy finishes, and not in how well."
        )


def blind_play_cautions(report: Report, unbeaten: set[str]) -> Iterator[str]:
    """A caution that names the best of the `unbeaten` baselines."""
    baselines = [baseline for baseline in report.baselines if baseline.policy in unbeaten]
    best = max(baselines, key=lambda baseline: baseline.mean or 0, default=None)
    if best and best.mean is not None and best.policy != report.after.policy:
        yield f"This does not detectably beat blind play: {best.description or best.policy} scores {best.mean:.3g}."


def exploit_cautions(report: Report, exploit: Evaluation) -> Iterator[str]:
    mean = mean_score(exploit.episodes)
    if not report.beats_exploit and mean is not None:
        yield f"This does not detectably beat the best exploit found: {exploit.description}, scores {mean:.3g}."


def sampled_play_caution(greedy: Summary, sampled: Summary) -> str:
    return (
        f"The trained model scores {sampled.mean:.3g} when it samples, and {greedy.mean:.3g} when it plays greedily, "
        "as the verdict has it. It may have learnt a mix of moves, and not yet which to make when. Train for longer, "
        "or set `eval.temperature` to judge sampled play."
    )


def evaluation_cautions(report: Report, episodes: list[Episode]) -> Iterator[str]:
    """Cautions about episodes that were seen in training, unscored or capped. `episodes` are those of both sides."""
    if report.seen_in_training:
        yield (
            f"{report.seen_in_training} of {report.after.episodes - report.after.unscored} held-out episodes start "
            "exactly like a training episode, so the score may reflect memory."
        )
    if unscored := [episode for episode in episodes if episode.score is None]:
        reason = unscored[0].detail or f"It ended by {unscored[0].end_reason}, with no reward."
        yield f"{counted(len(unscored), 'episode')} could not be scored, and left the means. The first: {reason}"
    if capped := [episode for episode in episodes if episode.capped_from is not None]:
        caution = f"{counted(len(capped), 'episode')} did not finish, and scored as the worst play that went further."
        if any(episode.end_reason == "max_turns" for episode in capped):
            caution += " See `env.max_turns` and `reward.cut_short`."
        yield caution


def _holds_where_both_finished(test: SignificanceTest) -> bool:
    """Whether the change is still detectable on the tasks that both policies finished."""
    finished = [pair for pair in test.scored_pairs if pair.before.end_reason == pair.after.end_reason == "done"]
    return test.outcome != "no_detectable_change" and test.on(unpair(finished)).outcome == test.outcome


def _gain_is_only_in_format(test: SignificanceTest) -> bool:
    """Whether more actions became valid, while episodes with only valid actions did no better."""
    before, after = test.sample
    if (valid_rate(after) or 0) - (valid_rate(before) or 0) < MIN_NOTABLE_SHARE:
        return False
    valid = Sides(_with_only_valid_actions(before), _with_only_valid_actions(after))
    return len(valid.before) >= MIN_TASKS and test.on(valid).outcome != "improved"


def _with_only_valid_actions(episodes: list[Episode]) -> list[Episode]:
    return [episode for episode in episodes if not any(turn.error for turn in episode.turns)]
