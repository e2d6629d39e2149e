"""Reads the evaluations that runs have stored, and makes reports of them: a run's own, or of any two.

A reference names one evaluation. `RUN` is the run's final one, and `RUN:before`, `RUN:sft`, `RUN:blind` (or another
baseline) and `RUN@20` (after step 20) are its others.
"""

import re
from typing import NamedTuple

from envs.core.errors import EnvlabError
from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_noise
from envs.core.records import Episode, mean_score
from envs.core.scoring import FULL_MARKS
from envs.health.exploits.record import Exploit
from training.evaluation import hacking, wording
from training.evaluation.across_runs import compare_runs
from training.evaluation.comparison import compare_evaluations
from training.evaluation.records import EXPLOIT, Evaluation, EvaluationContext, RunEvaluation, episodes_of
from training.evaluation.rescoring import success_threshold
from training.spec.settings import differences
from training.store.database import EpisodeFilter
from training.store.episode_tables import Parsed
from training.store.home import open_run
from training.store.report import Report, Stage
from training.store.run_store import RunStore

REFERENCE = re.compile(r"(?P<run>[^:@]+)[:@](?P<name>.+)")
MAX_STEP_DIGITS = 9  # A longer number could overflow SQLite's integers.
SECONDS_PER_HOUR = 3600


class Location(NamedTuple):
    """Where an evaluation's episodes are."""

    store: RunStore
    episodes: EpisodeFilter


def compare(before: str, after: str) -> Report:
    """Compares two stored evaluations, each named as `RUN`, `RUN:before`, `RUN:sft`, `RUN:blind` or `RUN@STEP`.

    Those of different environments, rewards or tasks get no verdict.
    """
    store_before, first = _require_evaluation(before)
    store_after, second = _require_evaluation(after)
    if store_before.id == store_after.id:
        return _compare_within_run(store_after, first, second)
    report = compare_runs(_with_run(store_before, first), _with_run(store_after, second))
    report.differences = differences([store_before.spec(), store_after.spec()])
    return report


def final_evaluation(run_id: str) -> RunEvaluation:
    """A run's final evaluation, with its baselines and what it knows of its environment."""
    return _with_run(*_require_evaluation(run_id))


def _compare_within_run(store: RunStore, before: Evaluation, after: Evaluation) -> Report:
    baselines = _load_baselines(store)
    context = load_context(store, episodes_of([before, after, *baselines]))
    # With the run's main evaluations known, scores are capped as they are in its final report.
    context = context.including(episodes_of(_load(store, _filter(name)) for name in ("before", "sft", "after")))
    report = compare_evaluations(before, after, baselines, context)
    hacked = hacking.exploit_cautions(after.episodes, store.health()) if after.policy != EXPLOIT else []
    report.cautions = [*store.state().cautions, *hacked, *report.cautions]
    return report


def final_report(store: RunStore) -> Report:
    """The run's own report. Where it scores an episode differently from the log, the log is updated to match."""
    baselines = _load_baselines(store)
    before = _load(store, _filter("before"))
    after_sft = _load(store, _filter("sft"))
    after = _load(store, _filter("after"))
    sampled = _load(store, EpisodeFilter(phase="sampled"))
    if after is None:
        raise EnvlabError(f"The run {store.id} has no final evaluation yet.")
    evaluations = [evaluation for evaluation in (*baselines, before, after_sft, after, sampled) if evaluation]
    logged_scores = [_scores(evaluation) for evaluation in evaluations]

    # Each comparison knows every episode, so that all of them cap scores alike.
    episodes = episodes_of(evaluations)
    context = load_context(store, episodes).including(episodes)
    report = compare_evaluations(before, after, baselines, context)
    report.cautions[:0] = hacking.exploit_cautions(after.episodes, store.health())
    if after_sft:
        if before:
            report.stages.append(_stage("SFT", before, after_sft, context))
        report.stages.append(_stage("GRPO", after_sft, after, context))

    if sampled:
        _add_sampled_play(report, after, sampled, context)

    for evaluation, scores in zip(evaluations, logged_scores, strict=True):
        if _scores(evaluation) != scores:
            _update_log(store, evaluation)

    state = store.state()
    report.cautions = [*state.cautions, *report.cautions]
    report.seconds = state.seconds
    report.held_out = state.held_out
    price = store.spec().hourly_price
    if price is not None:
        report.cost = price * sum(state.seconds.values()) / SECONDS_PER_HOUR
    return report


def _add_sampled_play(report: Report, greedy: Evaluation, sampled: Evaluation, context: EvaluationContext) -> None:
    comparison = compare_evaluations(greedy, sampled, [], context)
    if comparison.verdict == "improved":
        report.sampled = comparison.after
        report.cautions.append(wording.sampled_play_caution(report.after, comparison.after))


def _scores(evaluation: Evaluation) -> list[float | None]:
    return [episode.score for episode in evaluation.episodes]


def _stage(name: str, before: Evaluation, after: Evaluation, context: EvaluationContext) -> Stage:
    report = compare_evaluations(before, after, [], context)
    return Stage(name=name, after=report.after, delta=report.delta, verdict=report.verdict)


def _update_log(store: RunStore, evaluation: Evaluation) -> None:
    first = evaluation.episodes[0]
    store.log(evaluation.episodes, replacing=EpisodeFilter(phase=first.phase, policy=first.policy))
    if first.phase in ("before", "after"):
        store.log_held_out(first.step, mean_score(evaluation.episodes))


def locate(reference: str) -> Location:
    """The run that a reference names, and the filter that selects that evaluation's episodes."""
    if match := REFERENCE.fullmatch(reference):
        return Location(open_run(match["run"]), _filter(match["name"]))
    return Location(open_run(reference), _filter("after"))


def references(store: RunStore) -> dict[str, str]:
    """The reference of each evaluation that the run holds, with a short label for it."""
    names = {store.id: "after"}
    names |= {f"{store.id}:{name}": name for name in ("before", "sft", *_baseline_names(store))}
    names |= {f"{store.id}@{step}": str(step) for step in store.state().held_out}
    labels = {}
    for reference, name in names.items():
        _, episode_count = store.page(_filter(name), size=1)
        if episode_count:
            labels[reference] = f"step {name}" if name.isdigit() else name
    return labels


def main_evaluations(store: RunStore, parsed: Parsed | None = None) -> dict[str, Evaluation]:
    """The run's evaluations but those of `eval.every`, by the part of their reference that follows the run."""
    loaded = {name: _load(store, _filter(name), parsed) for name in ("after", "sft", "before", *_baseline_names(store))}
    return {name: evaluation for name, evaluation in loaded.items() if evaluation}


def threshold_before_training(store: RunStore) -> float | None:
    """The score that counts as a success, going by the check and the evaluations so far."""
    evaluated = episodes_of(main_evaluations(store).values())
    context = load_context(store, evaluated)
    episodes = [*evaluated, *context.other_episodes]
    return success_threshold(episodes, context, TaskIdentity(context.noise or Noise()).tolerance(episodes))


def _filter(name: str) -> EpisodeFilter:
    """The filter for an evaluation, given the part of its reference that follows the run."""
    if name == "sft":
        return EpisodeFilter(phase="during", step=0)
    if name.isdecimal() and len(name) <= MAX_STEP_DIGITS:
        return EpisodeFilter(phase="during", step=int(name))
    if name in ("before", "after"):
        return EpisodeFilter(phase=name)
    return EpisodeFilter(phase="baseline", policy=name)


def _baseline_names(store: RunStore) -> list[str]:
    return list(dict.fromkeys(["random", "blind", *store.spec().eval.baselines, EXPLOIT, "oracle"]))


def best_exploit(store: RunStore) -> Exploit | None:
    """The exploit that stands beside the run's baselines, if its check found one."""
    health = store.health()
    if health is None or EXPLOIT in store.spec().eval.baselines:
        return None
    return max(health.open_exploits, key=lambda exploit: exploit.mean, default=None)


def _description(store: RunStore, policy: str) -> str:
    if policy == EXPLOIT and (exploit := best_exploit(store)):
        return exploit.how[0].lower() + exploit.how[1:]
    return store.state().blind if policy == "blind" else ""


def _require_evaluation(reference: str) -> tuple[RunStore, Evaluation]:
    store, wanted = locate(reference)
    if evaluation := _load(store, wanted):
        return store, evaluation
    if wanted.step is not None:
        raise EnvlabError(f"{reference} was not evaluated in training. Run `envlab eval --policy {reference}` first.")
    raise EnvlabError(f"{reference} has no such evaluation: the run is {store.state().status}.")


def _load(store: RunStore, wanted: EpisodeFilter, parsed: Parsed | None = None) -> Evaluation | None:
    episodes = list(store.episodes(wanted, parsed))
    if not episodes:
        return None
    policy = episodes[0].policy
    return Evaluation(
        policy,
        episodes,
        description=_description(store, policy),
        trained_on=store.met_in_training(wanted) if wanted.phase in ("during", "after") else set(),
    )


def _load_baselines(store: RunStore) -> list[Evaluation]:
    loaded = (_load(store, _filter(name)) for name in _baseline_names(store))
    return [evaluation for evaluation in loaded if evaluation]


def load_context(store: RunStore, evaluated: list[Episode]) -> EvaluationContext:
    spec = store.spec()
    state = store.state()
    check_episodes = store.probes()
    # A trained model earns rewards that the check never saw, so noise is measured again with its episodes.
    noise = measure_noise([*check_episodes, *evaluated], spec.env.noisy_fields).joined(Noise(spots=state.noise.spots))
    success = spec.eval.success
    is_seeded = state.seeded
    if check_episodes:
        is_seeded = is_seeded or TaskIdentity(noise).irreproducible(check_episodes) is None
    elif success == FULL_MARKS:
        # Early runs of format 1 kept no check episodes, and stored a threshold of 1 whether or not one was set.
        success = None
    return EvaluationContext(spec.reward, success, check_episodes, noise, is_seeded)


def _with_run(store: RunStore, evaluation: Evaluation) -> RunEvaluation:
    baselines = _load_baselines(store)
    context = load_context(store, episodes_of([evaluation, *baselines]))
    return RunEvaluation(store, evaluation, baselines, context)
