"""Makes the report of one evaluation, or of two that are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_noise
from envs.core.records import Episode, canonical
from envs.core.scoring import FULL_MARKS, Floors, set_scores
from envs.core.spec import RewardSpec
from training.evaluation import wording
from training.evaluation.contrast import Contrast, by_task, on_shared_tasks
from training.store.report import Baseline, Family, Report, Summary, TaskResult


@dataclass(frozen=True)
class Evaluation:
    policy: str
    episodes: list[Episode]
    description: str = ""
    trained_on: set[int] = field(default_factory=set)  # the groups whose first observation training met too


@dataclass(frozen=True)
class Ground:
    """What is known of the environment that the evaluations were played on."""

    reward: RewardSpec = field(default_factory=RewardSpec)
    success: float | None = None
    probes: Sequence[Episode] = ()  # the check's play, and any other that shows what the environment pays
    noise: Noise | None = None  # None: measured from the episodes at hand
    is_seeded: bool = True


def compare_evaluations(
    before: Evaluation | None, after: Evaluation, baselines: list[Evaluation], ground: Ground
) -> Report:
    """Every episode is scored anew against all the others, in place, so that both sides have one floor."""
    sides = [before, after] if before else [after]
    seen = [*(episode for each in (*sides, *baselines) for episode in each.episodes), *ground.probes]
    seen = list({id(episode): episode for episode in seen}.values())
    if ground.is_seeded:
        _mark_failures(seen)
    set_scores(seen, ground.reward, Floors())
    identity = TaskIdentity.measure(seen, ground.noise or measure_noise(seen))
    tolerance = identity.tolerance(seen)

    def contrast_with(rival: Evaluation) -> Contrast:
        return Contrast(*on_shared_tasks(rival.episodes, after.episodes), identity, tolerance, ground.is_seeded)

    contrast = contrast_with(before) if before else None
    played = [len(side.episodes) for side in sides]
    if before and contrast and contrast.after:
        before, after = replace(before, episodes=contrast.before), replace(after, episodes=contrast.after)
    counted = contrast.counted[1] if contrast else [e for e in after.episodes if e.score is not None]
    report = _summaries(before, after, baselines, _success_threshold(ground, seen, tolerance))
    report.n = report.distinct = identity.count(counted)
    report.tasks = _task_results(before, after, tolerance)
    if not identity.hidden_by_seed:
        report.seen_in_training = sum(e.group in after.trained_on for e in after.episodes if e.score is not None)
    if contrast and not contrast.after:
        return not_comparable(report, "the two were evaluated on different tasks")
    if contrast:
        _add_verdict(report, contrast)
        if played != [len(contrast.before), len(contrast.after)]:
            report.cautions.append(
                f"The two were evaluated on different tasks, in {played[0]} and {played[1]} episodes. "
                "Only the tasks that both played are compared."
            )
        report.cautions += wording.contrast_cautions(report, contrast)
    # The blind policy is chosen on training tasks, where luck may favour it over a fixed baseline.
    if rivals := [each for each in baselines if each.policy not in ("random", "oracle")]:
        _add_blind_play(report, {each.policy for each in rivals if contrast_with(each).verdict != "improved"})
    report.cautions += wording.evaluation_cautions(report, [*(before.episodes if before else []), *after.episodes])
    report.sentence = wording.sentence(report, contrast, len(counted))
    return report


def not_comparable(report: Report, reason: str) -> Report:
    """The two sides' own figures, with nothing that sets one against the other."""
    return Report(
        sentence=f"Not comparable: {reason}.",
        withheld=reason,
        n=0,
        distinct=0,
        before=report.before,
        after=report.after,
        success_threshold=report.success_threshold,
    )


def _mark_failures(episodes: list[Episode]) -> None:
    """An action that the server took in one episode was not invalid in another, at the same point of the same task."""
    accepted = {
        (episode.task, canonical([turn.action for turn in episode.turns[: number + 1] if not turn.error]))
        for episode in episodes
        for number, turn in enumerate(episode.turns)
        if not turn.error and number < 50
    }
    for episode in episodes:
        last = episode.turns[-1] if episode.turns else None
        if last and last.error and not last.fault and episode.end_reason in ("invalid_action", "max_turns"):
            actions = [turn.action for turn in episode.turns if not turn.error]
            if (episode.task, canonical([*actions, last.action])) in accepted:
                episode.end_reason = "lost"
                episode.detail = f"The server refused an action that it took at another time, saying: {last.error}"


def _success_threshold(ground: Ground, episodes: list[Episode], tolerance: float) -> float | None:
    """With none set, 1 is taken for full marks only if the scores look like marks out of 1."""
    if ground.success is not None:
        return ground.success
    scores = [episode.score for episode in episodes if episode.score is not None]
    if not scores or max(scores) > FULL_MARKS + tolerance:
        return None
    reaches_it = max(scores) >= FULL_MARKS - tolerance
    # Where rewards add up over turns, a sum of 1 is no more special than any other.
    adds_up = any(sum((turn.reward or 0) > 0 for turn in episode.turns) > 1 for episode in episodes)
    if adds_up and ground.reward.reduce == "sum":
        return None
    return FULL_MARKS if reaches_it or min(scores) >= 0 else None


def _summaries(
    before: Evaluation | None, after: Evaluation, baselines: list[Evaluation], threshold: float | None
) -> Report:
    def summary(side: Evaluation, family: str | None = None) -> Summary:
        return Summary.of(side.policy, [e for e in side.episodes if family in (None, e.family)], threshold)

    return Report(
        sentence="",
        n=0,
        distinct=0,
        before=summary(before) if before else None,
        after=summary(after),
        success_threshold=threshold,
        baselines=[Baseline(**dict(summary(each)), description=each.description) for each in baselines],
        families=[
            Family(family=name, before=summary(before, name) if before else None, after=summary(after, name))
            for name in sorted({episode.family for episode in after.episodes})
        ],
    )


def _add_verdict(report: Report, contrast: Contrast) -> None:
    report.paired = contrast.is_paired
    report.delta = contrast.delta
    report.verdict = contrast.verdict
    report.withheld = contrast.why_withheld
    if contrast.is_paired:
        changes = list(map(contrast.change, contrast.pairs))
        report.wins = sum(change > 0 for change in changes)
        report.losses = sum(change < 0 for change in changes)
        report.ties = changes.count(0)


def _add_blind_play(report: Report, unbeaten: set[str]) -> None:
    report.beats_blind = not unbeaten
    best = max((b for b in report.baselines if b.policy in unbeaten), key=lambda b: b.mean or 0, default=None)
    if best and best.mean is not None and report.after.policy != best.policy:
        named = best.description or best.policy
        report.cautions.append(f"This does not detectably beat blind play: {named} scores {best.mean:.3g}.")


def _task_results(before: Evaluation | None, after: Evaluation, tolerance: float) -> list[TaskResult]:
    first = by_task(before.episodes) if before else {}
    return [
        TaskResult(
            task=episode.task,
            family=episode.family,
            before=first[key].score if key in first else None,
            after=episode.score,
            before_group=first[key].group if key in first else None,
            after_group=episode.group,
            tolerance=tolerance,
        )
        for key, episode in by_task(after.episodes).items()
    ]
