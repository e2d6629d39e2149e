"""Checks that episodes end, and that `env.max_turns` lets them."""

import re

from envs.core.observation import leaves
from envs.core.policy import Start
from envs.core.records import Episode
from envs.health.budget import median_turn_seconds, requests_within
from envs.health.context import CheckContext, task_of
from envs.health.definition import CheckDefinition
from envs.health.faults import refused_every_action
from envs.health.finding import Finding, counted, passed, skipped, warned

LONG_EPISODE_TURNS = 200
LONG_EPISODE_SECONDS = 20
MAX_TURNS = 1000  # The highest value that `env.max_turns` takes.
MIN_STUCK_SHARE = 0.25

UNIT = r"(?:step|turn|move|round|attempt)s?"
# Fields such as `max_steps` and `turns_left`.
LIMIT_FIELD = re.compile(rf"(?:max|total|remaining)_?(?:episode_)?{UNIT}|{UNIT}_?(?:limit|budget|left|remaining)")
# Text such as "Turn 0/100" and "You have 20 moves".
LIMIT_IN_TEXT = re.compile(rf"\b{UNIT}:? [01] ?(?:/|of) ?(\d+)|\b(?:have|within|at most|up to) (\d+) {UNIT}\b", re.I)


def episodes_end(context: CheckContext) -> Finding:
    if finding := _stuck_without_done(context):
        return finding
    ended = [episode for episode in context.sample if episode.end_reason == "done"]
    cut = [episode for episode in context.sample if episode.end_reason == "max_turns"]
    if cut:
        return _judge_cut(context, ended, cut)
    if ended:
        return passed(f"{len(ended)} of {len(context.sample)} random episodes ended, after {_lengths(ended)}.")
    return skipped("Random play was refused or lost before an episode could end.")


def _stuck_without_done(context: CheckContext) -> Finding | None:
    """Finds a server that ends an episode by refusing all further actions."""
    stuck = [episode for episode in context.sample if refused_every_action(episode)]
    if len(stuck) < MIN_STUCK_SHARE * len(context.sample):
        return None
    shortest = min(sum(not turn.error for turn in episode.turns) for episode in stuck)
    where = f"after as few as {counted(shortest, 'turn')}" if shortest else "at their first turn"
    return warned(
        "Episodes stop without ending",
        f"{len(stuck)} of {len(context.sample)} random episodes came to a stop without `done`, {where}, and cannot "
        f"be scored. {stuck[0].detail}",
        "If the episode is over there, return `done` with its last reward. Else see the server's log.",
        stuck[0],
    )


def _judge_cut(context: CheckContext, ended: list[Episode], cut: list[Episode]) -> Finding:
    """Some episodes reached `env.max_turns`. Finds whether they would ever end, and whether the cut does harm."""
    max_turns = context.environment.spec.env.max_turns
    stated_limit = max(map(_stated_limit, cut))
    if stated_limit <= max_turns:
        stated_limit = 0  # Such a limit does not explain the cut.
    uncut = _play_past_the_cut(context, cut[0], stated_limit)
    uncut_length = len(uncut.turns) if uncut.end_reason == "done" else 0
    may_end_later = len(uncut.turns) < stated_limit
    if not ended and not uncut_length and not may_end_later:
        return warned(
            "Episodes never end",
            f"No random episode ended, even in {len(uncut.turns)} turns. A run cuts each at {max_turns}.",
            "Set `done` after a limit of steps, or set `env.max_turns` to what the task needs.",
            cut[0],
        )

    sample_size = len(context.sample)
    detail = f"`env.max_turns` cuts episodes short: {len(cut)} of {sample_size} random ones, at {max_turns} turns."
    if ended:
        detail += f" {len(ended)} ended, after {_lengths(ended)}."
    if stated_limit:
        detail += f" The observation states a limit of {stated_limit}."
    if uncut_length > max_turns:
        detail += f" Left alone, one ended after {uncut_length}."
    needed = max(stated_limit, uncut_length)
    fix = f"Set `env.max_turns` to {min(needed, MAX_TURNS)}." if needed > max_turns else "Raise `env.max_turns`."

    capped = [episode for episode in cut if episode.capped_from is not None]
    if len(capped) > len(cut) / 2 and len(cut) > len(ended):
        return warned(
            "Episodes are cut short",
            f"{detail} Most had earned more than the worst finished episode, and score only as much as that.",
            f"{fix} If lasting so long is the aim, set `reward.cut_short` to earned.",
            capped[0],
        )
    is_paid = any(any(episode.extra.values()) or any(turn.reward for turn in episode.turns) for episode in cut)
    if not ended and not is_paid:
        return warned("Episodes are cut short", f"{detail} Nothing is paid before the cut.", fix, cut[0])
    if stated_limit:
        return warned("Episodes are cut short", detail, fix, cut[0])
    return passed(detail)


def _lengths(episodes: list[Episode]) -> str:
    lengths = [len(episode.turns) for episode in episodes]
    if min(lengths) == max(lengths):
        return counted(lengths[0], "turn")
    return f"{min(lengths)} to {max(lengths)} turns"


def _stated_limit(episode: Episode) -> int:
    """The limit of turns that the first observation seems to give, or 0. Play then confirms it."""
    limits = [0]
    for path, value in leaves(episode.first_observation):
        if type(value) is int and LIMIT_FIELD.fullmatch(path.rpartition(".")[2].lower()):
            limits.append(value)
        elif isinstance(value, str) and (found := LIMIT_IN_TEXT.search(value)):
            limits.append(int(found[1] or found[2]))
    return max(limits)


def _play_past_the_cut(context: CheckContext, episode: Episode, stated_limit: int) -> Episode:
    """A long random episode on the same task. It goes past the stated limit, if the server is quick enough."""
    wanted = max(LONG_EPISODE_TURNS, stated_limit + 1)
    affordable = int(requests_within(LONG_EPISODE_SECONDS, median_turn_seconds(context.environment)))
    turns = max(min(wanted, affordable, MAX_TURNS), len(episode.turns))
    [uncut] = context.play(context.random_policy, [Start(task_of(episode), max_turns=turns)])
    return uncut


CHECK = CheckDefinition(id="envlab.termination", title="End of episodes", run=episodes_end)
