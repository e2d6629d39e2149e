"""What is going wrong in a run, from its logged steps, with the setting to change."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from training.store.records import Diagnosis, Step

WINDOW = 10
MIN_STEPS = 3
MAX_GAP = 0.25  # bf16 rounding alone reaches about a tenth


def diagnose(steps: Sequence[Step]) -> list[Diagnosis]:
    if len(steps) < MIN_STEPS:
        return []
    return [*_ties(steps), *_shares(steps[-WINDOW:]), *_shaping(steps)]


def _mean(steps: Sequence[Step], name: str) -> float:
    values = [value for step in steps if (value := getattr(step, name)) is not None]
    return statistics.fmean(values) if values else 0.0


def _ties(steps: Sequence[Step]) -> Iterator[Diagnosis]:
    recent, first = steps[-WINDOW:], steps[:WINDOW]
    tied = _mean(recent, "tied_share")
    if tied < 0.85:
        return
    reward = _mean(recent, "reward")
    best = max((step.best_reward for step in steps if step.best_reward is not None), default=reward)
    worst = min((step.reward for step in steps if step.reward is not None), default=reward)
    at_the_top = best - reward <= 0.1 * max(best - worst, abs(best)) and (best > 0 or best > worst)
    evidence = f"{tied:.0%} of groups tied in the last {len(recent)} steps, at a mean reward of {reward:.3g}."
    mix: Counter[str] = sum((Counter(step.actions) for step in recent), Counter())
    kind, share = next(iter(mix.most_common(1)), ("", 0))
    had_signal = len(steps) > WINDOW and _mean(first, "tied_share") < 0.7
    if at_the_top and not had_signal and reward - _mean(steps[:2], "reward") <= 0.1 * abs(best):
        fix = "The model already solves these tasks. Choose harder ones in `env.tasks`, or set `train.replace_tied`."
        yield Diagnosis(id="too_easy", title="Groups tie: too easy", evidence=evidence, fix=fix)
    elif not at_the_top and (had_signal or (share / len(recent) > 0.9 and _mean(recent, "entropy") < 0.05)):
        evidence += f" `{kind}` is {share / len(recent):.0%} of actions; the best score so far was {best:.3g}."
        fix = "Start again with a higher `train.exploration` or a lower `train.learning_rate`."
        yield Diagnosis(id="collapsed", title="Groups tie: the policy has collapsed", evidence=evidence, fix=fix)
    elif not at_the_top:
        fix = "Raise `train.group_size`, narrow `actions.choices`, choose easier `env.tasks`, or a larger `model.name`."
        yield Diagnosis(id="too_hard", title="Groups tie: too hard", evidence=evidence, fix=fix)


def _shares(recent: Sequence[Step]) -> Iterator[Diagnosis]:
    lately = f"in the last {len(recent)} steps"
    if (share := _mean(recent, "unparsed_share")) > 0.3:
        faults: Counter[str] = sum((Counter(step.faults) for step in recent), Counter())
        counts = f" ({', '.join(f'{name}: {count}' for name, count in faults.most_common())})" if faults else ""
        yield Diagnosis(
            id="invalid_actions",
            title="Replies do not parse, or are refused",
            evidence=f"{share:.0%} of replies {lately} were no action that the environment accepts{counts}.",
            fix="Turn `actions.grammar` on with the json or tools format, or begin with `sft.teacher`."
            if set(faults) - {"invalid"}
            else "Read the reasons in Episodes, then state the rule in `actions.choices` or `env.action_schema`.",
        )
    if (share := _mean(recent, "complaint_share")) > 0.5:
        yield Diagnosis(
            id="complaints",
            title="The environment complains of most actions",
            evidence=f"{share:.0%} of actions {lately} fit the schema, but the observation called them invalid.",
            fix="Read the complaints in Episodes, then state the rule in `actions.choices` or `prompt.goal`.",
        )
    if (share := _mean(recent, "cut_off_share")) > 0.1:
        yield Diagnosis(
            id="cut_off",
            title="Completions are cut off",
            evidence=f"{share:.0%} of turns {lately} ran out of tokens.",
            fix="Raise `actions.max_tokens` or `prompt.max_tokens`, or show fewer `prompt.fields`.",
        )
    if (share := _mean(recent, "closed_share")) > 0.1:
        yield Diagnosis(
            id="closed_by_budget",
            title="Strings are closed before the model has finished",
            evidence=f"In {share:.0%} of turns {lately}, a string or the action used up its tokens and was closed.",
            fix="If the task needs longer text, raise `actions.string_tokens` and `actions.max_tokens`.",
        )
    if (gap := _mean(recent, "logprob_gap")) > MAX_GAP:
        yield Diagnosis(
            id="logprob_gap",
            title="Sampler and trainer disagree",
            evidence=f"Their log-probabilities of one token differed by up to {gap:.2g}, on average {lately}.",
            fix="Set `model.lora_dropout` to 0, or `train.backend` to transformers.",
        )
    if (share := _mean(recent, "lost_share")) > 0.1:
        yield Diagnosis(
            id="losing_episodes",
            title="The environment is losing episodes",
            evidence=f"{share:.0%} of episodes {lately} were replayed or left unscored.",
            fix="See the server's log. Raise `env.timeout`, or lower `env.capacity`.",
        )


def _shaping(steps: Sequence[Step]) -> Iterator[Diagnosis]:
    count = min(2 * WINDOW, len(steps) // 2)
    if count < MIN_STEPS:
        return
    first, recent = steps[:count], steps[-count:]
    noise = statistics.pstdev([step.reward or 0 for step in recent]) * 2 / count**0.5
    fall, rise = (_mean(first, "reward") - _mean(recent, "reward"), _mean(recent, "shaping") - _mean(first, "shaping"))
    if fall > max(noise, 1e-6) and rise > fall / 4:
        yield Diagnosis(
            id="shaping",
            title="Shaping rises while task reward falls",
            evidence=f"Since the first {count} steps, shaping rose by {rise:.3g} and task reward fell by {fall:.3g}.",
            fix="Lower `reward.format_bonus` or `reward.invalid_penalty`, or the shaping's `reward.weights`.",
        )
