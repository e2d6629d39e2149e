"""Checks that rewards are given, and that they are finite numbers."""

from envs.core.reward_weights import labels, name_of
from envs.core.spec import RewardSpec
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.faults import judge_failed
from envs.health.finding import Finding, failed, passed, warned

MAX_NAMED_PARTS = 12


def reward_well_formed(context: CheckContext) -> Finding:
    episodes = [*context.sample, *context.random_episodes]
    for episode in episodes:
        if episode.end_reason == "bad_reward" and not judge_failed(episode):
            detail = f"{episode.detail} Such an episode cannot be scored."
            return failed("A reward is no number", detail, "Return a finite number, or null.", episode)
    if unjudged := [episode for episode in episodes if judge_failed(episode)]:
        finding = warned if any(episode.score is not None for episode in episodes) else failed
        detail = f"{len(unjudged)} of {len(episodes)} episodes have no score. {unjudged[0].detail}"
        return finding("The judge fails", detail, "Mend the endpoint in `env.judge`, or name another.", unjudged[0])
    turns = [turn for episode in context.sample for turn in episode.turns if not turn.error]
    rewards = [turn.reward for turn in turns if turn.reward is not None]
    if not rewards:
        return _no_reward(context, len(turns))

    span = f"from {min(rewards):g} to {max(rewards):g}" if min(rewards) < max(rewards) else f"always {rewards[0]:g}"
    notes = [f"{len(rewards)} of {len(turns)} turns had a reward, {span}."]
    notes += sorted({reply.reward_note for replies in context.replies for reply in replies if reply.reward_note})
    parts = sorted({name for turn in turns for name in turn.parts})
    if parts:
        notes.append(f"Named parts: {', '.join(parts[:MAX_NAMED_PARTS])}.")
    detail = " ".join(notes)

    if unused := _unused_weights(context.environment.spec.reward, parts):
        return warned(
            "A weight names no reward",
            f"`reward.weights` names {unused[0]}, which no turn had. {detail}",
            "Check its spelling.",
        )
    return passed(detail)


def _no_reward(context: CheckContext, turns: int) -> Finding:
    if any(episode.extra for episode in context.sample):
        return passed("The environment gives no reward, so `reward.functions` alone score an episode.")
    if context.environment.spec.reward.functions:
        detail = "The environment gives no reward, and `reward.functions` gave None for every random episode."
        return warned(
            "Reward functions give no score",
            detail,
            "Such an episode has no score. Return a number, also for a wrong reply.",
            context.sample[0],
        )
    fix = "Set `reward` on the observation, at least when the episode ends."
    if context.environment.dialect == "python":
        fix += " A class for TRL needs `get_reward()`, an attribute `reward`, or `reward.functions`."
    ended = [episode for episode in context.sample if episode.end_reason == "done"]
    if ended:
        return failed(
            "No reward is given", f"No reward was given in {turns} turns, even at the end of an episode.", fix, ended[0]
        )
    return warned(
        "No reward was seen",
        f"No reward was given in {turns} turns, but random play ended no episode.",
        f"{fix} If it comes later, raise `env.max_turns`.",
        context.sample[0],
    )


def _unused_weights(spec: RewardSpec, parts: list[str]) -> list[str]:
    """The keys of `reward.weights` that name neither a part of the reward nor one of the user's functions."""
    known = set(parts)
    for functions in (spec.functions, spec.shaping):
        known.update(map(name_of, functions), labels(functions))
    return sorted(set(spec.weights) - known)


CHECK = CheckDefinition(
    id="runtime.reward_well_formed",
    title="Rewards",
    run=reward_well_formed,
    blocks_training=True,
)
