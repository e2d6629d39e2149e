"""Compares two sets of held-out episodes, and says how far the result can be trusted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from envs.records import Episode, valid_rate
from envs.variety import arguments_of, has_hidden_state, opening
from training.evaluation import statistics
from training.evaluation.report import Baseline, Family, Report, Summary, TaskResult, Verdict
from training.evaluation.statistics import ALPHA, TIE, Delta

FEWEST_TO_TELL = 6
FEW_DIFFER = 10
Pair = tuple[Episode, Episode]


@dataclass(frozen=True)
class Evaluation:
    policy: str
    episodes: list[Episode]
    seeded: bool = True
    description: str = ""
    trained_on: set[int] = field(default_factory=set)  # those of its first observations that training met too

    @property
    def scored(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.score is not None]


def compare_evaluations(
    before: Evaluation | None, after: Evaluation, baselines: list[Evaluation], threshold: float
) -> Report:
    sides = [before, after] if before else [after]
    hidden = has_hidden_state(episode for side in (*sides, *baselines) for episode in side.episodes)
    # Episodes that start alike are one task, unless something unseen makes them go differently.
    cluster: Callable[[Episode], Hashable] = (lambda episode: episode.group) if hidden else opening
    counted = after.scored
    report = Report(
        sentence="",
        n=0,
        distinct=0,
        after=Summary.of(after.policy, after.episodes, threshold),
        before=Summary.of(before.policy, before.episodes, threshold) if before else None,
        success_threshold=threshold,
        seen_in_training=0 if hidden else sum(opening(episode) in after.trained_on for episode in counted),
        baselines=[
            Baseline(**dict(Summary.of(each.policy, each.episodes, threshold)), description=each.description)
            for each in baselines
        ],
        families=[_family(name, before, after, threshold) for name in sorted({e.family for e in after.episodes})],
        tasks=_task_results(before, after),
    )
    if before:
        obstacle = _pairing_obstacle(before, after)
        report.paired, report.delta = obstacle is None, _difference(before, after, cluster)
        if report.paired:
            counted = [second for _, second in _pairs(before, after)]
            changes = [task.change for task in report.tasks if task.before is not None and task.after is not None]
            report.wins, report.losses = sum(c > TIE for c in changes), sum(c < -TIE for c in changes)
            report.ties = len(changes) - report.wins - report.losses
        else:
            report.cautions.append(f"The test is unpaired, and so less sensitive: {obstacle}.")
        report.verdict = _verdict(report.delta)
    report.distinct = len({cluster(episode) for episode in counted})
    report.n = report.distinct if hidden else _count_tasks(counted)
    # The blind policy is chosen on training tasks, where luck may favour it over a fixed baseline.
    if rivals := [each for each in baselines if each.policy not in ("random", "oracle")]:
        unbeaten = {each.policy for each in rivals if _verdict(_difference(each, after, cluster)) != "improved"}
        report.beats_blind = not unbeaten
        best = max((b for b in report.baselines if b.policy in unbeaten), key=lambda b: b.mean or 0, default=None)
        if best and best.mean is not None and after.policy != best.policy:
            named = best.description or best.policy
            report.cautions.append(f"This does not detectably beat blind play: {named} scores {best.mean:.3g}.")
    report.cautions += _cautions(report, before, after, cluster)
    report.sentence = _sentence(report)
    return report


def _by_task(evaluation: Evaluation) -> dict[tuple[str, int], Episode]:
    """Keyed by task, and by which repeat of it each episode is."""
    repeats: Counter[str] = Counter()
    keyed = {}
    for episode in evaluation.episodes:
        keyed[episode.task, repeats[episode.task]] = episode
        repeats[episode.task] += 1
    return keyed


def _pairs(before: Evaluation, after: Evaluation) -> list[Pair]:
    first = _by_task(before)
    pairs = ((first[key], second) for key, second in _by_task(after).items() if key in first)
    return [pair for pair in pairs if all(episode.score is not None for episode in pair)]


def _pairing_obstacle(before: Evaluation, after: Evaluation) -> str | None:
    if _by_task(before).keys() != _by_task(after).keys():
        return "the two were evaluated on different tasks"
    if not (before.seeded and after.seeded):
        return "the environment does not reproduce an episode from its seed"
    if any(opening(first) != opening(second) for first, second in _pairs(before, after)):
        return "the same task and seed did not start the same way in both"
    return None


def _difference(before: Evaluation, after: Evaluation, cluster: Callable[[Episode], Hashable]) -> Delta | None:
    def clustered(values: Iterable[tuple[Episode, float]]) -> list[list[float]]:
        clusters = defaultdict(list)
        for episode, value in values:
            clusters[cluster(episode)].append(value)
        return list(clusters.values())

    scores = [episode.score or 0.0 for episode in (*before.scored, *after.scored)]
    scale = (max(scores) - min(scores) if scores else 0) or 1.0
    if _pairing_obstacle(before, after) is None:
        changes = clustered((b, (b.score or 0) - (a.score or 0)) for a, b in _pairs(before, after))
        return statistics.paired(changes, scale) if changes else None
    first, second = (clustered((e, e.score or 0.0) for e in side.scored) for side in (before, after))
    return statistics.unpaired(first, second, scale) if first and second else None


def _verdict(delta: Delta | None) -> Verdict:
    if delta is None or delta.p > ALPHA:
        return "no_detectable_change"
    return "improved" if delta.low > 0 else "worse"


def _count_tasks(episodes: list[Episode]) -> int:
    """A seed makes a task only where it changes how the episode starts."""
    by_arguments = defaultdict(list)
    for episode in episodes:
        by_arguments[arguments_of(episode)].append(opening(episode))
    return sum(len(openings) if len(set(openings)) > 1 else 1 for openings in by_arguments.values())


def _family(name: str, before: Evaluation | None, after: Evaluation, threshold: float) -> Family:
    def summary(side: Evaluation) -> Summary:
        return Summary.of(side.policy, [e for e in side.episodes if e.family == name], threshold)

    return Family(family=name, before=summary(before) if before else None, after=summary(after))


def _task_results(before: Evaluation | None, after: Evaluation) -> list[TaskResult]:
    first = _by_task(before) if before else {}
    return [
        TaskResult(
            task=episode.task,
            family=episode.family,
            before=first[key].score if key in first else None,
            after=episode.score,
            before_group=first[key].group if key in first else None,
            after_group=episode.group,
        )
        for key, episode in _by_task(after).items()
    ]


def _cautions(
    report: Report, before: Evaluation | None, after: Evaluation, cluster: Callable[[Episode], Hashable]
) -> list[str]:
    cautions = []
    pairs = _pairs(before, after) if before else []
    differing = len({cluster(b) for a, b in pairs if abs((b.score or 0) - (a.score or 0)) > TIE})
    if before and report.distinct < FEWEST_TO_TELL:
        cautions.append(
            f"The sample is too small to tell: {report.distinct} distinct tasks, and a verdict needs {FEWEST_TO_TELL}. "
            "Raise `eval.episodes`, or give the environment more tasks."
        )
    elif report.paired and 0 < differing < FEW_DIFFER:
        cautions.append(
            f"The score changed on only {differing} of the tasks, which is little to go on. Raise `eval.episodes`."
        )
    if report.seen_in_training:
        cautions.append(
            f"{report.seen_in_training} of {len(after.scored)} held-out episodes start exactly like a training "
            "episode, so the score may reflect memory."
        )
    if before and report.verdict == "improved" and _only_format(before, after, cluster):
        cautions.append("The gain is only in format: on episodes without an invalid action, no gain is detectable.")
    if unscored := report.after.unscored + (report.before.unscored if report.before else 0):
        cautions.append(f"{unscored} episodes could not be scored, and are left out of the means.")
    return cautions


def _only_format(before: Evaluation, after: Evaluation, cluster: Callable[[Episode], Hashable]) -> bool:
    """Whether more actions became valid, and those that were valid before did no better."""
    if (valid_rate(after.scored) or 0) - (valid_rate(before.scored) or 0) < 0.1:
        return False
    clean = [
        Evaluation(side.policy, [e for e in side.scored if not any(turn.error for turn in e.turns)], seeded=False)
        for side in (before, after)
    ]
    return len(clean[0].episodes) >= FEWEST_TO_TELL and _verdict(_difference(clean[0], clean[1], cluster)) != "improved"


def _sentence(report: Report) -> str:
    tasks = f"{report.n} held-out task{'s' * (report.n != 1)}"
    tasks += f" ({report.distinct} distinct)" if report.distinct < report.n else ""
    if report.after.mean is None or (report.before and (report.before.mean is None or report.delta is None)):
        return "No held-out episode could be scored, so there is nothing to compare."
    if report.before is None or report.delta is None:
        return f"The mean score of {report.after.policy} is {report.after.mean:.3g} on {tasks}."
    delta, digits = report.delta, 2 if max(abs(report.delta.low), abs(report.delta.high)) >= 0.1 else 4
    words = {"improved": "Improved", "worse": "Worse"}.get(report.verdict or "", "No detectable change")
    return (
        f"{words}: the mean score went from {report.before.mean:.{digits}f} to {report.after.mean:.{digits}f}, "
        f"a change of {delta.mean:+.{digits}f} (95% {'paired' if report.paired else 'unpaired'} interval "
        f"{delta.low:+.{digits}f} to {delta.high:+.{digits}f}) on {tasks}."
    )
