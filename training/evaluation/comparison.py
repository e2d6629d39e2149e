"""From evaluations to a Report.

1. Score all episodes on one scale (`rescoring`), and measure which of them are repeats of one task.
2. Keep the tasks that both sides played (`pairing`).
3. Test the change, and withhold a verdict that unscored episodes could explain (`significance`, `statistics`).
4. Run the same test against the baselines that ignore the observation.
5. Put the result into a sentence and cautions (`wording`).
"""

from dataclasses import replace

from envs.core.identity import TaskIdentity
from envs.core.noise import measure_noise
from envs.core.records import Episode
from training.evaluation import wording
from training.evaluation.pairing import by_group, by_task, on_shared_tasks
from training.evaluation.records import EXPLOIT, Evaluation, EvaluationContext, episodes_of, scored
from training.evaluation.rescoring import rescore, success_threshold
from training.evaluation.significance import SignificanceTest
from training.evaluation.tries import summarise_tries
from training.store.report import Baseline, Family, Report, Summary, TaskResult


def compare_evaluations(
    before: Evaluation | None, after: Evaluation, baselines: list[Evaluation], context: EvaluationContext
) -> Report:
    """The report of `after` against `before`, or of `after` alone. It scores the episodes again, in place."""
    episodes = _without_duplicates([*episodes_of([before, after, *baselines]), *context.other_episodes])
    rescore(episodes, context)
    identity = TaskIdentity.measure(episodes, context.noise or measure_noise(episodes))
    tolerance = identity.tolerance(episodes)
    threshold = success_threshold(episodes, context, tolerance)

    def test_against(other: Evaluation, evaluation: Evaluation) -> SignificanceTest:
        sides = on_shared_tasks(other.episodes, evaluation.episodes)
        return SignificanceTest(sides, identity, tolerance, context.is_seeded)

    test = None
    cautions: list[str] = []
    if before:
        test = test_against(before, after)
        if not test.sides.after:
            report = _summarise(before, after, baselines, threshold)
            return not_comparable(report, "the two were evaluated on different tasks")
        cautions += wording.dropped_task_cautions(before, after, test)
        before = replace(before, episodes=test.sides.before)
        after = replace(after, episodes=test.sides.after)

    sample = test.sample.after if test else scored(after.episodes)
    report = _summarise(before, after, baselines, threshold)
    report.n = report.distinct = identity.count(sample)
    report.tasks = _task_results(before, after, tolerance)
    report.tries = summarise_tries(before, after, baselines, identity, threshold, context.is_seeded)
    if not identity.hidden_by_seed:  # With hidden state, an equal first observation does not make it the same task.
        report.seen_in_training = sum(episode.group in after.trained_on for episode in scored(after.episodes))
    if test:
        _add_verdict(report, test)
        cautions += wording.comparison_cautions(report, test)

    # The blind policy is chosen on training tasks, where luck may favour it, so the user's fixed baselines count too.
    exploit = next((baseline for baseline in baselines if baseline.policy == EXPLOIT and baseline.description), None)
    blind = [
        baseline for baseline in baselines if baseline.policy not in ("random", "oracle") and baseline is not exploit
    ]
    if blind:
        unbeaten = {baseline.policy for baseline in blind if test_against(baseline, after).verdict != "improved"}
        report.beats_blind = not unbeaten
        cautions += wording.blind_play_cautions(report, unbeaten)
    if exploit and after.policy != EXPLOIT:
        report.beats_exploit = test_against(exploit, after).verdict == "improved"
        cautions += wording.exploit_cautions(report, exploit)

    report.cautions = [*cautions, *wording.evaluation_cautions(report, episodes_of([before, after]))]
    report.sentence = wording.sentence(report, test, len(sample))
    return report


def not_comparable(report: Report, reason: str) -> Report:
    """A report with the two sides' own figures, and nothing that sets one against the other."""
    return Report(
        sentence=f"Not comparable: {reason}.",
        withheld=reason,
        n=0,
        distinct=0,
        before=report.before,
        after=report.after,
        success_threshold=report.success_threshold,
    )


def _without_duplicates(episodes: list[Episode]) -> list[Episode]:
    """Each object once. Two equal episodes are two plays, and both stay."""
    return list({id(episode): episode for episode in episodes}.values())


def _summarise(
    before: Evaluation | None, after: Evaluation, baselines: list[Evaluation], threshold: float | None
) -> Report:
    """A report with each policy's own figures, overall and by task family."""

    def summary(evaluation: Evaluation, family: str | None = None) -> Summary:
        episodes = [episode for episode in evaluation.episodes if family is None or episode.family == family]
        return Summary.of(evaluation.policy, episodes, threshold)

    return Report(
        sentence="",
        n=0,
        distinct=0,
        before=summary(before) if before else None,
        after=summary(after),
        success_threshold=threshold,
        baselines=[Baseline(**dict(summary(baseline)), description=baseline.description) for baseline in baselines],
        families=[
            Family(family=name, before=summary(before, name) if before else None, after=summary(after, name))
            for name in sorted({episode.family for episode in after.episodes})
        ],
    )


def _task_results(before: Evaluation | None, after: Evaluation, tolerance: float) -> list[TaskResult]:
    counterparts = by_task(before.episodes) if before else {}
    tries = {
        id(episode): number
        for side in (before, after)
        if side
        for group in by_group(side.episodes)
        for number, episode in enumerate(group)
    }
    results = []
    for key, episode in by_task(after.episodes).items():
        counterpart = counterparts.get(key)
        results.append(
            TaskResult(
                task=episode.task,
                family=episode.family,
                before=counterpart.score if counterpart else None,
                after=episode.score,
                before_group=counterpart.group if counterpart else None,
                after_group=episode.group,
                before_try=tries[id(counterpart)] if counterpart else 0,
                after_try=tries[id(episode)],
                tolerance=tolerance,
            )
        )
    return results


def _add_verdict(report: Report, test: SignificanceTest) -> None:
    report.paired = test.is_paired
    report.delta = test.delta
    report.verdict = test.verdict
    report.withheld = test.why_withheld
    if test.is_paired:
        changes = [test.change(pair) for pair in test.scored_pairs]
        report.wins = sum(change > 0 for change in changes)
        report.losses = sum(change < 0 for change in changes)
        report.ties = changes.count(0)
