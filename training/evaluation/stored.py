"""Reports from stored evaluations: a run's own, or of any two."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envs.core.errors import EnvlabError
from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids, measure_noise
from envs.core.records import Episode, mean_score
from envs.core.rendering import field_texts
from envs.core.scoring import FULL_MARKS
from training.evaluation import sameness
from training.evaluation.comparison import Evaluation, Ground, compare_evaluations, not_comparable
from training.spec.run_spec import PromptSpec
from training.spec.settings import differences
from training.store.database import EpisodeFilter
from training.store.home import open_run
from training.store.report import Report, Stage
from training.store.run_store import RunStore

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
    episodes = list(store.episodes(wanted))
    if not episodes:
        return None
    policy = episodes[0].policy
    trained_on = store.met_in_training(wanted) if wanted.phase in ("during", "after") else set()
    return Evaluation(policy, episodes, store.state().blind if policy == "blind" else "", trained_on)


def _baselines(store: RunStore) -> list[Evaluation]:
    return [found for name in _baseline_names(store) if (found := _evaluation(store, _filter(name)))]


def _episodes(evaluations: Iterable[Evaluation | None]) -> list[Episode]:
    return [episode for evaluation in evaluations if evaluation for episode in evaluation.episodes]


def _ground(store: RunStore, evaluated: list[Episode]) -> Ground:
    """A trained model earns rewards that the check never saw, so noise is measured again with its episodes."""
    spec, state, probes = store.spec(), store.state(), store.probes()
    noise = measure_noise([*probes, *evaluated], spec.env.noisy_fields).joined(Noise(spots=state.noise.spots))
    if not probes:
        # Format 1 began without probes, and stored a threshold of 1 whether or not one was set.
        success = None if spec.eval.success == FULL_MARKS else spec.eval.success
        return Ground(spec.reward, success, probes, noise, state.seeded)
    is_seeded = state.seeded or TaskIdentity(noise).irreproducible(probes) is None
    return Ground(spec.reward, spec.eval.success, probes, noise, is_seeded)


def final_report(store: RunStore) -> Report:
    """The run's own report. Logged scores are brought in line with it, where it has found a lower floor."""
    spec, baselines = store.spec(), _baselines(store)
    before, imitated, after = (_evaluation(store, _filter(which)) for which in ("before", "sft", "after"))
    if after is None:
        raise EnvlabError(f"The run {store.id} has no final evaluation yet.")
    evaluations = [each for each in (*baselines, before, imitated, after) if each]
    logged = [[episode.score for episode in each.episodes] for each in evaluations]
    ground = _ground(store, _episodes(evaluations))
    # Each comparison sees every episode, so that all have one floor.
    ground = replace(ground, probes=[*ground.probes, *_episodes(evaluations)])
    report = compare_evaluations(before, after, baselines, ground)
    for name, first, second in (("SFT", before, imitated), ("GRPO", imitated, after)):
        if first and second and imitated:
            stage = compare_evaluations(first, second, [], ground)
            report.stages.append(Stage(name=name, after=stage.after, delta=stage.delta, verdict=stage.verdict))
    for evaluation, scores in zip(evaluations, logged, strict=True):
        if scores != [episode.score for episode in evaluation.episodes]:
            _log_again(store, evaluation)
    state = store.state()
    report.cautions = [*state.cautions, *report.cautions]
    cost = None if spec.hourly_price is None else spec.hourly_price * sum(state.seconds.values()) / 3600
    return report.model_copy(update={"seconds": state.seconds, "held_out": state.held_out, "cost": cost})


def _log_again(store: RunStore, evaluation: Evaluation) -> None:
    first = evaluation.episodes[0]
    store.log(evaluation.episodes, replacing=EpisodeFilter(phase=first.phase, policy=first.policy))
    if first.phase in ("before", "after"):
        store.log_held_out(first.step, mean_score(evaluation.episodes))


def _stored_evaluation(reference: str) -> tuple[RunStore, Evaluation]:
    store, wanted = locate(reference)
    evaluation = _evaluation(store, wanted)
    if evaluation is None and wanted.step is not None:
        raise EnvlabError(f"{reference} was not evaluated in training. Run `envlab eval --policy {reference}` first.")
    if evaluation is None:
        raise EnvlabError(f"{reference} has no such evaluation: the run is {store.state().status}.")
    return store, evaluation


def compare(before: str, after: str) -> Report:
    """Compares two stored evaluations. Those of different environments, rewards or tasks get no verdict."""
    (first_store, first), (second_store, second) = map(_stored_evaluation, (before, after))
    if first_store.id == second_store.id:
        baselines = _baselines(second_store)
        own = (_evaluation(second_store, _filter(which)) for which in ("before", "sft", "after"))
        ground = _ground(second_store, _episodes([first, second, *baselines]))
        report = compare_evaluations(
            first, second, baselines, replace(ground, probes=[*ground.probes, *_episodes(own)])
        )
        report.cautions = [*second_store.state().cautions, *report.cautions]
        return report
    report = _compare_runs([first_store, second_store], [first, second])
    report.differences = differences([first_store.spec(), second_store.spec()])
    return report


def _compare_runs(stores: list[RunStore], sides: list[Evaluation]) -> Report:
    baselines = list(map(_baselines, stores))
    evaluated = [_episodes([side, *own]) for side, own in zip(sides, baselines, strict=True)]
    grounds = list(map(_ground, stores, evaluated))
    played = [[*own, *ground.probes] for own, ground in zip(evaluated, grounds, strict=True)]
    noise = (grounds[0].noise or Noise()).joined(grounds[1].noise or Noise())
    is_seeded = all(ground.is_seeded for ground in grounds)

    reason = sameness.why_incomparable(stores, played)
    if reason is None and is_seeded and not any(map(TaskIdentity(noise).irreproducible, played)):
        change = sameness.first_change(played[0], played[1], noise)
        reason = change and f"they ran on different environments, or on one that changed: {change}"
    if reason:
        alone = [compare_evaluations(None, side, [], ground) for side, ground in zip(sides, grounds, strict=True)]
        return not_comparable(alone[1].model_copy(update={"before": alone[0].after}), reason)

    apart = sameness.field_names(played[0]) ^ sameness.field_names(played[1])

    def aligned(episodes: Iterable[Episode]) -> list[Episode]:
        return [sameness.without_fields(episode, apart) for episode in episodes]

    first, second, *rivals = (
        replace(e, episodes=aligned(e.episodes)) for e in (*sides, *(baselines[1] or baselines[0]))
    )
    probes = aligned([*grounds[0].probes, *grounds[1].probes])
    if is_seeded and stores[1].spec().env.noisy_fields is None:
        noise = noise.joined(measure_ids([*first.episodes, *second.episodes]))
    report = compare_evaluations(
        first, second, rivals, replace(grounds[1], probes=probes, noise=noise, is_seeded=is_seeded)
    )
    notes = [caution for store in stores for caution in store.state().cautions]
    report.cautions = list(
        dict.fromkeys([*notes, *_cautions_between(stores, sides, is_seeded, noise), *report.cautions])
    )
    return report


def _cautions_between(stores: list[RunStore], sides: list[Evaluation], is_seeded: bool, noise: Noise) -> Iterator[str]:
    first, second = (store.spec() for store in stores)
    if not is_seeded and first.env.source != second.env.source:
        yield (
            f"The two ran on different addresses, {first.env.source} and {second.env.source}. "
            "Without seeds, it cannot be shown that those serve the same environment."
        )
    openers = [side.episodes[0] for side in sides]
    prompts = [episode.turns[0].prompt if episode.turns else None for episode in openers]
    same_input = is_seeded and not noise.spots and openers[0].task == openers[1].task
    same_reader = stores[0].state().policy == stores[1].state().policy or not any(
        (store.state().policy or "").startswith("http") for store in stores
    )
    reworded = same_input and same_reader and first.model.name == second.model.name and prompts[0] != prompts[1]
    if all(prompts) and (reworded or _prompt_settings_differ(first.prompt, second.prompt, _episodes(sides))):
        yield "The two were given different prompts, so a change may be the prompt's and not the model's."


def _prompt_settings_differ(first: PromptSpec, second: PromptSpec, episodes: list[Episode]) -> bool:
    """Two values of `prompt.field_chars` differ only if a field is long enough for the smaller one to clip it."""
    if first.model_copy(update={"field_chars": second.field_chars}) != second:
        return True
    limit = min(first.field_chars, second.field_chars)
    observations = (turn.observation for episode in episodes for turn in episode.turns)
    return first.field_chars != second.field_chars and any(
        len(text) > limit for observation in observations for text in field_texts(observation, first.paths).values()
    )
