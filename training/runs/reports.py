"""Reports from stored evaluations: a run's own, or of any two."""

import re

from envs.errors import EnvlabError
from envs.variety import opening
from training.evaluation.comparison import Evaluation, compare_evaluations
from training.evaluation.report import Report, Stage
from training.runs.database import EpisodeFilter
from training.runs.home import open_run
from training.runs.store import RunStore
from training.settings import differences

REFERENCE = re.compile(r"([^:@]+)(?:[:@](.+))?")


def locate(reference: str) -> tuple[RunStore, EpisodeFilter]:
    """`RUN` is its final evaluation; `RUN:before`, `RUN:blind` and `RUN@20` name its others."""
    named = REFERENCE.fullmatch(reference)
    return open_run(named[1] if named else reference), _filter((named and named[2]) or "after")


def _filter(which: str) -> EpisodeFilter:
    if which == "sft":
        return EpisodeFilter(phase="during", step=0)
    if which.isdecimal() and len(which) < 10:
        return EpisodeFilter(phase="during", step=int(which))
    return EpisodeFilter(phase=which) if which in ("before", "after") else EpisodeFilter(phase="baseline", policy=which)


def _baseline_names(store: RunStore) -> list[str]:
    return ["random", "blind", *store.spec().eval.baselines, "oracle"]


def references(store: RunStore) -> dict[str, str]:
    """The evaluations that a run holds, by reference, each with a short name."""
    names = {store.id: "after"} | {f"{store.id}:{which}": which for which in ("before", "sft", *_baseline_names(store))}
    names |= {f"{store.id}@{step}": str(step) for step in store.state().held_out}
    held = {reference: which for reference, which in names.items() if store.page(_filter(which), size=1)[1]}
    return {reference: f"step {which}" if which.isdigit() else which for reference, which in held.items()}


def _evaluation(store: RunStore, wanted: EpisodeFilter) -> Evaluation | None:
    episodes, state = list(store.episodes(wanted)), store.state()
    if not episodes:
        return None
    policy = episodes[0].policy
    trained = store.met_in_training(set(map(opening, episodes))) if wanted.phase in ("during", "after") else set()
    return Evaluation(policy, episodes, state.seeded, state.blind if policy == "blind" else "", trained)


def _baselines(*stores: RunStore) -> list[Evaluation]:
    """From the first run that has them."""
    held = (
        [found for name in _baseline_names(store) if (found := _evaluation(store, _filter(name)))] for store in stores
    )
    return next(filter(None, held), [])


def run_report(store: RunStore) -> Report:
    spec, state, after = store.spec(), store.state(), _evaluation(store, _filter("after"))
    if after is None:
        raise EnvlabError(f"The run {store.id} has no final evaluation yet.")
    report = compare_evaluations(_evaluation(store, _filter("before")), after, _baselines(store), spec.eval.success)
    before, imitated = (_evaluation(store, _filter(which)) for which in ("before", "sft"))
    for name, first, second in (("SFT", before, imitated), ("GRPO", imitated, after)):
        if first and second and imitated:
            stage = compare_evaluations(first, second, [], spec.eval.success)
            report.stages.append(Stage(name=name, after=stage.after, delta=stage.delta, verdict=stage.verdict))
    cost = None if spec.hourly_price is None else spec.hourly_price * sum(state.seconds.values()) / 3600
    return report.model_copy(update={"seconds": state.seconds, "held_out": state.held_out, "cost": cost})


def compare(before: str, after: str) -> Report:
    """Compares two stored evaluations."""
    stores, sides = [], []
    for reference in (before, after):
        store, wanted = locate(reference)
        evaluation = _evaluation(store, wanted)
        if evaluation is None and wanted.step is not None:
            raise EnvlabError(
                f"{reference} was not evaluated in training. Run `envlab eval --policy {reference}` first."
            )
        if evaluation is None:
            raise EnvlabError(f"{reference} has no such evaluation: the run is {store.state().status}.")
        stores.append(store)
        sides.append(evaluation)
    first, second = (store.spec() for store in stores)
    same_ground = first.env.source == second.env.source
    baselines = _baselines(stores[1], *stores[: int(same_ground)])
    report = compare_evaluations(sides[0], sides[1], baselines, second.eval.success)
    report.differences = differences([first, second])
    if not same_ground:
        report.cautions.insert(0, f"The two ran on different addresses: {first.env.source} and {second.env.source}.")
    if scoring := [key for key in ("reward.reduce", "env.max_turns") if key in report.differences]:
        report.cautions.insert(0, f"The two are scored differently: they differ in `{scoring[0]}`.")
    return report
