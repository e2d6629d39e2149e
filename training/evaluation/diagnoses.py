"""What is going wrong in a run, from its logged steps, with the setting to change."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from training.evaluation.hacking import diagnose_hacking
from training.store.records import Diagnosis, Step

WINDOW = 10  # steps
MIN_STEPS = 3

# A mean over the last `WINDOW` steps that passes one of these is diagnosed.
MAX_TIED_SHARE = 0.85
MAX_UNPARSED_SHARE = 0.3
MAX_COMPLAINT_SHARE = 0.5
MAX_CUT_OFF_SHARE = 0.1
MAX_CLOSED_SHARE = 0.1
MAX_LOST_SHARE = 0.1
MAX_LOGPROB_GAP = 0.25  # bf16 rounding alone reaches about a tenth

# These tell the causes of tied groups apart.
MAX_TIED_SHARE_WITH_SIGNAL = 0.7
MIN_COLLAPSED_ACTION_SHARE = 0.9
MAX_COLLAPSED_ENTROPY = 0.05
REWARD_MARGIN = 0.1  # rewards that are this close, relative to their size, count as level

MIN_REWARD_FALL = 1e-6
MIN_RISE_PER_FALL = 0.25  # how much of a fall in task reward the shaping must make up to be blamed for it


def diagnose(steps: Sequence[Step]) -> list[Diagnosis]:
    """The troubles that the run shows at its last step. A healthy run has none."""
    if len(steps) < MIN_STEPS:
        return []
    return [
        *diagnose_hacking(steps),
        *_tied_groups(steps),
        *_exceeded_limits(steps[-WINDOW:]),
        *_shaping_against_task(steps),
    ]


def _mean(steps: Sequence[Step], metric: str) -> float:
    values = [getattr(step, metric) for step in steps]
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else 0.0


def _totals(tables: Iterable[Mapping[str, float]]) -> Counter[str]:
    return sum((Counter(table) for table in tables), Counter[str]())


def _tied_groups(steps: Sequence[Step]) -> Iterator[Diagnosis]:
    """Why nearly all groups tie, which leaves GRPO no advantage to learn from.

    A run that has learnt its way up to the best reward ties too, and gets no diagnosis.
    """
    recent = steps[-WINDOW:]
    tied = _mean(recent, "tied_share")
    if tied < MAX_TIED_SHARE:
        return
    reward = _mean(recent, "reward")
    best = max((step.best_reward for step in steps if step.best_reward is not None), default=reward)
    worst = min((step.reward for step in steps if step.reward is not None), default=reward)
    has_succeeded = best > 0 or best > worst
    is_near_best = best - reward <= REWARD_MARGIN * max(best - worst, abs(best))
    had_signal = len(steps) > WINDOW and _mean(steps[:WINDOW], "tied_share") < MAX_TIED_SHARE_WITH_SIGNAL
    evidence = f"{tied:.0%} of groups tied in the last {len(recent)} steps, at a mean reward of {reward:.3g}."

    if has_succeeded and is_near_best:
        started_there = reward - _mean(steps[:2], "reward") <= REWARD_MARGIN * abs(best)
        if started_there and not had_signal:
            yield Diagnosis(
                id="too_easy",
                title="Groups tie: too easy",
                evidence=evidence,
                fix="The model already solves these tasks. "
                "Choose harder ones in `env.tasks`, or set `train.replace_tied`.",
            )
        return

    action_totals = _totals(step.actions for step in recent)
    top_action = max(action_totals, key=lambda kind: action_totals[kind], default="")
    top_share = action_totals[top_action] / len(recent)
    repeats_one_action = top_share > MIN_COLLAPSED_ACTION_SHARE and _mean(recent, "entropy") < MAX_COLLAPSED_ENTROPY
    if had_signal or repeats_one_action:
        yield Diagnosis(
            id="collapsed",
            title="Groups tie: the policy has collapsed",
            evidence=f"{evidence} `{top_action}` is {top_share:.0%} of actions; the best score so far was {best:.3g}.",
            fix="Start again with a higher `train.exploration` or a lower `train.learning_rate`.",
        )
    else:
        yield Diagnosis(
            id="too_hard",
            title="Groups tie: too hard",
            evidence=evidence,
            fix="Raise `train.group_size`, narrow `actions.choices`, choose easier `env.tasks`, "
            "or a larger `model.name`.",
        )


def _exceeded_limits(recent: Sequence[Step]) -> Iterator[Diagnosis]:
    """A diagnosis for each metric whose recent mean is above its limit."""
    lately = f"in the last {len(recent)} steps"

    share = _mean(recent, "unparsed_share")
    if share > MAX_UNPARSED_SHARE:
        yield _invalid_actions(recent, share)

    share = _mean(recent, "complaint_share")
    if share > MAX_COMPLAINT_SHARE:
        yield Diagnosis(
            id="complaints",
            title="The environment complains of most actions",
            evidence=f"{share:.0%} of actions {lately} fit the schema, but the observation called them invalid.",
            fix="Read the complaints in Episodes, then state the rule in `actions.choices` or `prompt.goal`.",
        )

    share = _mean(recent, "cut_off_share")
    if share > MAX_CUT_OFF_SHARE:
        yield Diagnosis(
            id="cut_off",
            title="Completions are cut off",
            evidence=f"{share:.0%} of turns {lately} ran out of tokens.",
            fix="Raise `actions.max_tokens` or `prompt.max_tokens`, or show fewer `prompt.fields`.",
        )

    share = _mean(recent, "closed_share")
    if share > MAX_CLOSED_SHARE:
        yield Diagnosis(
            id="closed_by_budget",
            title="Strings are closed before the model has finished",
            evidence=f"In {share:.0%} of turns {lately}, a string or the action used up its tokens and was closed.",
            fix="If the task needs longer text, raise `actions.string_tokens` and `actions.max_tokens`.",
        )

    gap = _mean(recent, "logprob_gap")
    if gap > MAX_LOGPROB_GAP:
        yield Diagnosis(
            id="logprob_gap",
            title="Sampler and trainer disagree",
            evidence=f"Their log-probabilities of one token differed by up to {gap:.2g}, on average {lately}.",
            fix="Set `model.lora_dropout` to 0, or `train.backend` to transformers.",
        )

    share = _mean(recent, "lost_share")
    if share > MAX_LOST_SHARE:
        yield Diagnosis(
            id="losing_episodes",
            title="The environment is losing episodes",
            evidence=f"{share:.0%} of episodes {lately} were replayed or left unscored.",
            fix="See the server's log. Raise `env.timeout`, or lower `env.capacity`.",
        )


def _invalid_actions(recent: Sequence[Step], share: float) -> Diagnosis:
    faults = _totals(step.faults for step in recent)
    evidence = f"{share:.0%} of replies in the last {len(recent)} steps were no action that the environment accepts"
    if faults:
        counts = ", ".join(f"{name}: {count}" for name, count in faults.most_common())
        evidence += f" ({counts})"
    if set(faults) <= {"invalid"}:  # The replies parse, so a grammar would not help.
        fix = "Read the reasons in Episodes, then state the rule in `actions.choices` or `env.action_schema`."
    else:
        fix = "Turn `actions.grammar` on with the json or tools format, or begin with `sft.teacher`."
    title = "Replies do not parse, or are refused"
    return Diagnosis(id="invalid_actions", title=title, evidence=f"{evidence}.", fix=fix)


def _shaping_against_task(steps: Sequence[Step]) -> Iterator[Diagnosis]:
    """A diagnosis if task reward has fallen by more than two standard errors while the shaping reward rose."""
    count = min(2 * WINDOW, len(steps) // 2)
    if count < MIN_STEPS:
        return
    first = steps[:count]
    recent = steps[-count:]
    standard_error = statistics.pstdev([step.reward or 0 for step in recent]) / math.sqrt(count)
    fall = _mean(first, "reward") - _mean(recent, "reward")
    rise = _mean(recent, "shaping") - _mean(first, "shaping")
    if fall > max(2 * standard_error, MIN_REWARD_FALL) and rise > MIN_RISE_PER_FALL * fall:
        yield Diagnosis(
            id="shaping",
            title="Shaping rises while task reward falls",
            evidence=f"Since the first {count} steps, shaping rose by {rise:.3g} and task reward fell by {fall:.3g}.",
            fix="Lower `reward.format_bonus` or `reward.invalid_penalty`, or the shaping's `reward.weights`.",
        )
