"""Compares evaluations of two different runs, which must first be shown to have measured the same thing."""

from collections.abc import Iterator
from dataclasses import replace

from envs.core.identity import TaskIdentity
from envs.core.noise import Noise, measure_ids
from envs.core.records import Episode
from envs.core.rendering import field_texts
from training.evaluation.comparability import why_incomparable
from training.evaluation.comparison import compare_evaluations, not_comparable
from training.evaluation.records import Evaluation, RunEvaluation, episodes_of
from training.evaluation.sameness import differ_at_all, first_change, unshared_fields, without_fields
from training.models.backend import eval_backend
from training.spec.run_spec import PromptSpec
from training.store.report import Report


def compare_runs(before: RunEvaluation, after: RunEvaluation) -> Report:
    """The report of `after` against `before`. It has no verdict if their environments or rewards differ."""
    if reason := why_not_alike(before, after):
        return _side_by_side(before, after, reason)

    noise = _joined_noise(before, after)
    is_seeded = before.context.is_seeded and after.context.is_seeded
    unshared = unshared_fields(before.all_episodes, after.all_episodes)

    def on_shared_fields(evaluation: Evaluation) -> Evaluation:
        return replace(evaluation, episodes=without_fields(evaluation.episodes, unshared))

    first = on_shared_fields(before.evaluation)
    second = on_shared_fields(after.evaluation)
    baselines = [on_shared_fields(baseline) for baseline in after.baselines or before.baselines]
    other_episodes = without_fields([*before.context.other_episodes, *after.context.other_episodes], unshared)
    if is_seeded and after.store.spec().env.noisy_fields is None:
        # An id that is constant within a run, such as a session's, shows only now.
        noise = noise.joined(measure_ids(episodes_of([first, second])))
    context = replace(after.context, other_episodes=other_episodes, noise=noise, is_seeded=is_seeded)
    report = compare_evaluations(first, second, baselines, context)

    cautions = [
        *before.store.state().cautions,
        *after.store.state().cautions,
        *_setup_cautions(before, after, is_seeded, noise),
        *report.cautions,
    ]
    report.cautions = list(dict.fromkeys(cautions))
    return report


def why_not_alike(before: RunEvaluation, after: RunEvaluation) -> str | None:
    """Why the two runs did not measure the same thing, going by their settings and then their episodes; or None."""
    reason = why_incomparable(before, after)
    if reason is None and before.context.is_seeded and after.context.is_seeded:
        return _why_episodes_disagree(before, after, _joined_noise(before, after))
    return reason


def _joined_noise(before: RunEvaluation, after: RunEvaluation) -> Noise:
    return (before.context.noise or Noise()).joined(after.context.noise or Noise())


def _why_episodes_disagree(before: RunEvaluation, after: RunEvaluation, noise: Noise) -> str | None:
    """Describes a task on which the same actions went differently in the two runs, if each agrees with itself."""
    identity = TaskIdentity(noise)
    # A leaderboard's runs share their equal episodes, which have nothing to show.
    shared = set(map(id, before.all_episodes))
    if not differ_at_all(before.all_episodes, [each for each in after.all_episodes if id(each) not in shared], noise):
        return None
    if identity.irreproducible(before.all_episodes) or identity.irreproducible(after.all_episodes):
        return None
    if change := first_change(before.all_episodes, after.all_episodes, noise):
        return f"they ran on different environments, or on one that changed: {change}"
    return None


def _side_by_side(before: RunEvaluation, after: RunEvaluation, reason: str) -> Report:
    """Each evaluation's own figures, on its own scale."""
    first = compare_evaluations(None, before.evaluation, [], before.context)
    second = compare_evaluations(None, after.evaluation, [], after.context)
    return not_comparable(second.model_copy(update={"before": first.after}), reason)


def _setup_cautions(before: RunEvaluation, after: RunEvaluation, is_seeded: bool, noise: Noise) -> Iterator[str]:
    """Cautions that something other than the policy may differ between the runs."""
    source_before = before.store.spec().env.source
    source_after = after.store.spec().env.source
    if not is_seeded and source_before != source_after:
        yield (
            f"The two ran on different addresses, {source_before} and {source_after}. "
            "Without seeds, it cannot be shown that those serve the same environment."
        )
    if _prompts_differ(before, after, observations_repeat=is_seeded and not noise.spots):
        yield "The two were given different prompts, so a change may be the prompt's and not the model's."
    backends = [_backend(before), _backend(after)]
    if all(backends) and backends[0] != backends[1]:
        yield (
            f"The two were sampled by different engines, {backends[0]} and {backends[1]}, so a change may be the "
            "engine's and not the model's. Evaluate both with one `eval.backend`."
        )


def _backend(run: RunEvaluation) -> str | None:
    """The engine that sampled the evaluation, or None if it is a scripted policy's or an endpoint's."""
    is_endpoint = "://" in (run.store.state().policy or "")
    has_prompts = any(map(_first_prompt, run.evaluation.episodes))
    return eval_backend(run.store.spec()) if has_prompts and not is_endpoint else None


def _prompts_differ(before: RunEvaluation, after: RunEvaluation, observations_repeat: bool) -> bool:
    """Whether the prompt settings differ, or the same model was shown the same observation in other words."""
    first = before.evaluation.episodes[0]
    second = after.evaluation.episodes[0]
    if not (_first_prompt(first) and _first_prompt(second)):
        return False  # A scripted policy has no prompt.
    same_observation = observations_repeat and first.task == second.task
    if same_observation and _use_one_chat_template(before, after) and _first_prompt(first) != _first_prompt(second):
        return True
    episodes = episodes_of([before.evaluation, after.evaluation])
    return _prompt_settings_differ(before.store.spec().prompt, after.store.spec().prompt, episodes)


def _first_prompt(episode: Episode) -> str | None:
    return episode.turns[0].prompt if episode.turns else None


def _use_one_chat_template(before: RunEvaluation, after: RunEvaluation) -> bool:
    """Whether the two runs' logged prompts have the same form. An endpoint applies a template of its own."""
    if before.store.spec().model.name != after.store.spec().model.name:
        return False
    policies = {before.store.state().policy, after.store.state().policy}
    return len(policies) == 1 or not any(policy and policy.startswith("http") for policy in policies)


def _prompt_settings_differ(first: PromptSpec, second: PromptSpec, episodes: list[Episode]) -> bool:
    """Whether the settings differ. `prompt.field_chars` counts only if its smaller value clips a field."""
    if first.model_copy(update={"field_chars": second.field_chars}) != second:
        return True
    if first.field_chars == second.field_chars:
        return False
    limit = min(first.field_chars, second.field_chars)
    observations = (turn.observation for episode in episodes for turn in episode.turns)
    texts = (text for observation in observations for text in field_texts(observation, first.paths).values())
    return any(len(text) > limit for text in texts)
