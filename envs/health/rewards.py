"""The check of what an episode pays."""

from envs.core.reward_functions import labels, name_of
from envs.health.context import CheckContext
from envs.health.report import Finding, failed, passed, warned


def reward_well_formed(exam: CheckContext) -> Finding:
    episodes = [*exam.sample, *exam.played]
    if bad := next((episode for episode in episodes if episode.end_reason == "bad_reward"), None):
        return failed(f"{bad.detail} Such an episode cannot be scored.", "Return a finite number, or null.", bad)
    turns = [turn for episode in exam.sample for turn in episode.turns if not turn.error]
    rewards = [turn.reward for turn in turns if turn.reward is not None]
    if not rewards and exam.environment.spec.reward.functions:
        return passed("The environment gives no reward, so `reward.functions` alone score an episode.")
    if not rewards:
        fix = "Set `reward` on the observation, at least when the episode ends."
        if ended := next((episode for episode in exam.sample if episode.end_reason == "done"), None):
            return failed(f"No reward was given in {len(turns)} turns, even at the end of an episode.", fix, ended)
        detail = f"No reward was given in {len(turns)} turns, but random play ended no episode."
        return warned(detail, f"{fix} If it comes later, raise `env.max_turns`.", exam.sample[0])
    span = f"from {min(rewards):g} to {max(rewards):g}" if min(rewards) < max(rewards) else f"always {rewards[0]:g}"
    notes = [f"{len(rewards)} of {len(turns)} turns had a reward, {span}."]
    notes += sorted({reply.reward_note for replies in exam.replies for reply in replies if reply.reward_note})
    if parts := sorted({name for turn in turns for name in turn.parts}):
        notes.append(f"Named parts: {', '.join(parts[:12])}.")
    spec = exam.environment.spec.reward
    named = {*parts, *map(name_of, (*spec.functions, *spec.shaping)), *labels(spec.functions), *labels(spec.shaping)}
    if unseen := sorted(set(spec.weights) - named):
        return warned(
            f"`reward.weights` names {unseen[0]}, which no turn had. {' '.join(notes)}", "Check its spelling."
        )
    return passed(" ".join(notes))
