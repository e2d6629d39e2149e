"""The check that episodes end, and that `env.max_turns` lets them."""

import re
import statistics

from envs.core.observation import leaves
from envs.core.records import Episode
from envs.health.context import CheckContext
from envs.health.report import Finding, counted, passed, skipped, warned
from envs.play.episode import REFUSES_EVERYTHING, Start

LONG_EPISODE = 200
MAX_TURNS = 1000  # the most that `env.max_turns` takes
LONG_EPISODE_SECONDS = 20
UNIT = r"(?:step|turn|move|round|attempt)s?"
LIMIT_FIELD = re.compile(rf"(?:max|total|remaining)_?(?:episode_)?{UNIT}|{UNIT}_?(?:limit|budget|left|remaining)")
LIMIT_IN_TEXT = re.compile(rf"\b{UNIT}:? [01] ?(?:/|of) ?(\d+)|\b(?:have|within|at most|up to) (\d+) {UNIT}\b", re.I)


def episodes_end(exam: CheckContext) -> Finding:
    most = exam.environment.spec.env.max_turns
    ended = [len(episode.turns) for episode in exam.sample if episode.end_reason == "done"]
    cut = [episode for episode in exam.sample if episode.end_reason == "max_turns"]
    if finding := _ends_without_saying_so(exam):
        return finding
    if not ended and not cut:
        return skipped("Random play was refused or lost before an episode could end.")
    span = f"{min(ended)} to {max(ended)} turns" if len(set(ended)) > 1 else counted(max(ended, default=0), "turn")
    if not cut:
        return passed(f"{len(ended)} of {len(exam.sample)} random episodes ended, after {span}.")

    stated = max((limit for episode in cut if (limit := _stated_limit(episode)) > most), default=None)
    long = _left_alone(exam, cut[0], stated)
    length = len(long.turns) if long.end_reason == "done" else None
    if not (ended or length or (stated and len(long.turns) < stated)):
        return warned(
            f"No random episode ended, even in {len(long.turns)} turns. A run cuts each at {most}.",
            "Set `done` after a limit of steps, or set `env.max_turns` to what the task needs.",
            cut[0],
        )
    notes = [f"`env.max_turns` cuts episodes short: {len(cut)} of {len(exam.sample)} random ones, at {most} turns."]
    notes += [f"{len(ended)} ended, after {span}."] if ended else []
    notes += [f"The observation states a limit of {stated}."] if stated else []
    notes += [f"Left alone, one ended after {length}."] if length and length > most else []
    needed = max(stated or 0, length or 0)
    fix = f"Set `env.max_turns` to {min(needed, MAX_TURNS)}." if needed > most else "Raise `env.max_turns`."
    capped = [episode for episode in cut if episode.capped_from is not None]
    if 2 * len(capped) > len(cut) and len(cut) > len(ended):
        notes.append("Most had earned more than the worst finished episode, and score only as much as that.")
        fix += " If lasting so long is the aim, set `reward.cut_short` to earned."
        return warned(" ".join(notes), fix, capped[0])
    if not ended and not any(turn.reward for episode in cut for turn in episode.turns):
        return warned(" ".join([*notes, "Nothing is paid before the cut."]), fix, cut[0])
    return warned(" ".join(notes), fix, cut[0]) if stated else passed(" ".join(notes))


def _ends_without_saying_so(exam: CheckContext) -> Finding | None:
    refused = [episode for episode in exam.sample if REFUSES_EVERYTHING in (episode.detail or "")]
    lengths = [sum(not turn.error for turn in episode.turns) for episode in refused]
    if 4 * len(refused) < len(exam.sample):
        return None
    where = f"after as few as {counted(min(lengths), 'turn')}" if min(lengths) else "at their first turn"
    return warned(
        f"{len(refused)} of {len(exam.sample)} random episodes came to a stop without `done`, {where}, and cannot "
        f"be scored. {refused[0].detail}",
        "If the episode is over there, return `done` with its last reward. Else see the server's log.",
        refused[0],
    )


def _stated_limit(episode: Episode) -> int:
    """The limit of turns that the first observation seems to give, or 0. Play then confirms it."""
    limits = [0]
    for path, value in leaves(episode.first_observation):
        if type(value) is int and LIMIT_FIELD.fullmatch(path.rpartition(".")[2].lower()):
            limits.append(value)
        elif isinstance(value, str) and (found := LIMIT_IN_TEXT.search(value)):
            limits.append(int(found[1] or found[2]))
    return max(limits)


def _left_alone(exam: CheckContext, episode: Episode, stated: int | None) -> Episode:
    """Random play on the episode's task, past the stated limit if the server is quick enough."""
    seconds = statistics.median(exam.environment.pool.step_seconds or [0])
    affordable = int(LONG_EPISODE_SECONDS / max(seconds, 1e-6))
    turns = min(max(LONG_EPISODE, (stated or 0) + 1), MAX_TURNS, affordable)
    return exam.play(exam.random, [Start(exam.task_of(episode), max_turns=max(turns, len(episode.turns)))])[0]
