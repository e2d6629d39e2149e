"""What a study's finished runs show: each arm's gain, the ranking, and which arms cannot be told apart."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from envs.core.errors import EnvlabError
from training.evaluation.over_seeds import Scale, SeedRun, why_unalike
from training.evaluation.stored import final_evaluation
from training.pipeline.studies.confirmation import confirm
from training.pipeline.studies.slots import done_ids
from training.reports import study_curves
from training.spec.settings import differences
from training.store.database import EpisodeFilter
from training.store.study import ArmResult, Design, Difference, Findings, StudyRun
from training.store.study_store import StudyStore

NUMBER = re.compile(r"[-+]?\d[\d.e+-]*")
Arms = dict[str, list[SeedRun]]  # the finished runs of each arm that has any


def findings_of(store: StudyStore, runs: list[StudyRun]) -> Findings:
    """They are worked out again only when the finished runs are not those of last time."""
    return store.findings(done_ids(runs), lambda: _work_out(store.design(), runs))


def _work_out(design: Design, runs: list[StudyRun]) -> Findings:
    findings = Findings(runs=done_ids(runs), arms={arm.name: ArmResult() for arm in design.arms})
    arms = _load_arms(runs, findings)
    findings.cautions += _cautions_of_runs(arms)
    for name, seeds in list(arms.items()):
        if reason := next(filter(None, (why_unalike(seeds[0], other) for other in seeds[1:])), None):
            findings.arms[name].withheld = f"its runs were not measured alike: {reason}"
            del arms[name]
    if not arms:
        return findings

    findings.unranked = _why_unranked(arms)
    shared = None if findings.unranked else Scale.shared_by([run for seeds in arms.values() for run in seeds])
    for name, seeds in arms.items():
        result = findings.arms[name] = (shared or Scale.shared_by(seeds)).gain(seeds)
        result.reward_curve = study_curves.reward([run.final.store.steps() for run in seeds])
        result.held_out_curve = study_curves.held_out([run.final.store.state().held_out for run in seeds])

    ranked = {name: seeds for name, seeds in arms.items() if not findings.arms[name].withheld}
    if shared and len(ranked) > 1:
        best = findings.best = _rank(ranked, shared, findings)
        findings.cautions += _cautions_of_plans(design, ranked)
        confirm(ranked[best], [run for run in runs if run.arm == best], len(ranked), findings)
    return findings


def _load_arms(runs: list[StudyRun], findings: Findings) -> Arms:
    arms: Arms = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.arm):
        if run.id and run.role == "train" and run.status == "done":
            try:
                final = final_evaluation(run.id)
                before = list(final.store.episodes(EpisodeFilter(phase="before")))
            except EnvlabError as error:
                findings.cautions.append(f"The run {run.id} cannot be read, and is left out. {error}")
            else:
                arms[run.arm].append(SeedRun(final, before, list(final.evaluation.episodes)))
    return dict(arms)


def _why_unranked(arms: Arms) -> str | None:
    for first, second in itertools.combinations(arms, 2):
        if reason := why_unalike(arms[first][0], arms[second][0]):
            return f"{first} and {second} were not measured alike: {reason}"
    return None


def _rank(arms: Arms, scale: Scale, findings: Findings) -> str:
    """Fills in the ranks, differences and ties, and returns the first arm.

    Arms are ranked by their final score, since one that starts lower, as a smaller model does, has more to gain.
    """
    scores = {name: findings.arms[name].after or 0.0 for name in arms}
    ranks = {name: 1 + sum(other > scores[name] + scale.tolerance for other in scores.values()) for name in arms}
    for name, rank in ranks.items():
        findings.arms[name].rank = rank
    order = sorted(arms, key=lambda name: ranks[name])

    with_spread = {name: seeds for name, seeds in arms.items() if len(seeds) > 1}
    for higher, lower in itertools.combinations(order, 2):
        estimate = None
        if higher in with_spread and lower in with_spread:
            estimate, withheld = scale.difference(arms[lower], arms[higher], list(with_spread.values()))
            if withheld:
                findings.cautions.append(f"No verdict on {higher} (after) against {lower} (before): {withheld}.")
        if estimate:
            findings.differences.append(Difference(**dict(estimate), higher=higher, lower=lower))
        if estimate is None or estimate.verdict != "improved":
            findings.arms[higher].ties.append(lower)
            findings.arms[lower].ties.append(higher)
    for name in arms:
        findings.arms[name].ties.sort()
    return order[0]


def _cautions_of_runs(arms: Arms) -> Iterator[str]:
    """Each kind of caution in the runs' own reports, once. Those that differ only in their numbers are one kind."""
    examples: dict[str, str] = {}
    arms_with: dict[str, list[str]] = defaultdict(list)
    for name, seeds in arms.items():
        for run in seeds:
            report = run.final.store.report()
            for kind, caution in {NUMBER.sub("", text): text for text in (report.cautions if report else [])}.items():
                examples.setdefault(kind, caution)
                arms_with[kind].append(name)
    total = sum(map(len, arms.values()))
    for kind, names in arms_with.items():
        if total == 1:
            yield examples[kind]
            continue
        where = f" (of {', '.join(dict.fromkeys(names))})" if len(arms) > 1 else ""
        says = "says" if len(names) == 1 else "say, as the first puts it"
        yield f"{len(names)} of the {total} finished runs{where} {says}: {examples[kind]}"


def _cautions_of_plans(design: Design, arms: Arms) -> Iterator[str]:
    """A caution if auto has made the runs differ in more than the study varies."""
    stores = [run.final.store for seeds in arms.values() for run in seeds]
    plans = filter(None, (store.state().plan for store in stores))
    chosen = {setting.key for plan in plans for setting in plan.chosen} - set(design.arms[0].settings)
    if keys := [f"`{key}`" for key in differences([store.spec() for store in stores]) if key in chosen]:
        yield (
            f"envlab chose {', '.join(keys)} differently from run to run, so the arms differ in more than you varied. "
            "A setting that you give is the same in all."
        )
