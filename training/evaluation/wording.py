"""A report in words: its sentence, and the cautions that go with it."""

import math
from collections.abc import Iterator

from envs.core.records import Episode, mean_score, valid_rate
from envs.health.report import counted
from training.evaluation.contrast import Contrast
from training.store.report import Report

MIN_TASKS = 6
FEW_DIFFER = 10
NOTABLE_SHARE = 0.1


def sentence(report: Report, contrast: Contrast | None, episodes: int) -> str:
    tasks = counted(report.n, "held-out task")
    tasks += f" ({episodes} episodes)" if episodes > report.n else ""
    if report.withheld:
        return f"No verdict: {report.withheld}."
    if report.after.mean is None:
        return "No held-out episode could be scored, so there is nothing to compare."
    if contrast is None or report.delta is None:
        return f"The mean score of {report.after.policy} is {report.after.mean:.3g} on {tasks}."
    delta = report.delta
    digits = _decimals(max(abs(delta.low), abs(delta.high)))
    before, after = map(mean_score, contrast.counted)
    words = {"improved": "Improved", "worse": "Worse"}.get(report.verdict or "", "No detectable change")
    return (
        f"{words}: the mean score went from {before:.{digits}f} to {after:.{digits}f}, "
        f"a change of {delta.mean:+.{digits}f} (95% {'paired' if report.paired else 'unpaired'} interval "
        f"{delta.low:+.{digits}f} to {delta.high:+.{digits}f}) on {tasks}."
    )


def _decimals(size: float) -> int:
    return 2 if size >= 0.1 or size == 0 else max(4, 1 - math.floor(math.log10(size)))


def contrast_cautions(report: Report, contrast: Contrast) -> Iterator[str]:
    if contrast.why_unpaired:
        yield f"The test is unpaired, and so less sensitive: {contrast.why_unpaired}."
    differing = contrast.identity.count(pair[1] for pair in contrast.pairs if contrast.change(pair))
    if report.n < MIN_TASKS:
        yield (
            f"The sample is too small to tell: {counted(report.n, 'distinct task')}, and a verdict needs {MIN_TASKS}. "
            "Raise `eval.episodes`, or give the environment more tasks."
        )
    elif report.paired and 0 < differing < FEW_DIFFER:
        yield f"The score changed on only {differing} of the tasks, which is little to go on. Raise `eval.episodes`."
    if report.verdict == "improved" and _only_format(contrast):
        yield "The gain is only in format: on episodes without an invalid action, no gain is detectable."
    before, after = (report.before and report.before.finished_share) or 0, report.after.finished_share or 0
    if abs(after - before) >= NOTABLE_SHARE and not _holds_where_both_finished(contrast):
        yield (
            f"{before:.0%} of episodes finished before and {after:.0%} after, "
            "so a change may lie in whether the policy finishes, and not in how well."
        )


def evaluation_cautions(report: Report, episodes: list[Episode]) -> Iterator[str]:
    """`episodes` are those of both sides."""
    if report.seen_in_training:
        yield (
            f"{report.seen_in_training} of {report.after.episodes - report.after.unscored} held-out episodes start "
            "exactly like a training episode, so the score may reflect memory."
        )
    if unscored := [episode for episode in episodes if episode.score is None]:
        reason = unscored[0].detail or f"It ended by {unscored[0].end_reason}, with no reward."
        yield f"{counted(len(unscored), 'episode')} could not be scored, and left the means. The first: {reason}"
    if capped := [episode for episode in episodes if episode.capped_from is not None]:
        is_limit = any(episode.end_reason == "max_turns" for episode in capped)
        yield (
            f"{counted(len(capped), 'episode')} did not finish, and scored as the worst play that went further."
            + (" See `env.max_turns` and `reward.cut_short`." if is_limit else "")
        )


def _holds_where_both_finished(contrast: Contrast) -> bool:
    finished = [pair for pair in contrast.pairs if all(episode.end_reason == "done" for episode in pair)]
    narrowed = contrast.of([first for first, _ in finished], [second for _, second in finished])
    return narrowed.tested == contrast.tested != "no_detectable_change"


def _only_format(contrast: Contrast) -> bool:
    """Whether more actions became valid, and those that were valid before did no better."""
    before, after = contrast.counted
    if (valid_rate(after) or 0) - (valid_rate(before) or 0) < NOTABLE_SHARE:
        return False
    before, after = ([e for e in side if not any(turn.error for turn in e.turns)] for side in (before, after))
    return len(before) >= MIN_TASKS and contrast.of(before, after).tested != "improved"
