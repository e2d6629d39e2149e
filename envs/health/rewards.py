"""Checks of what an episode pays, when it ends, and what an invalid action earns."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envs.episode import ENDS_THE_SESSION, LiveEpisode, Start
from envs.errors import Outage
from envs.health.exam import Exam
from envs.health.report import Finding, failed, passed, skipped, warned
from envs.observation import leaves
from envs.records import Action, Decision, Episode, canonical
from envs.reward_functions import name_of
from envs.schema.normalise import Schema, variants
from envs.schema.sample import listed_values

LONG_EPISODE = 200
BREAKS = ("an unknown or out-of-range value", "a wrong type", "no fields")


def reward_well_formed(exam: Exam) -> Finding:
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
    notes = [f"{len(rewards)} of {len(turns)} turns were paid, from {min(rewards):g} to {max(rewards):g}."]
    notes += sorted({reply.reward_note for replies in exam.replies for reply in replies if reply.reward_note})
    if parts := sorted({name for turn in turns for name in turn.parts}):
        notes.append(f"Named parts: {', '.join(parts[:12])}.")
    spec = exam.environment.spec.reward
    named = {*parts, *(name_of(function) for function in (*spec.functions, *spec.shaping))}
    if unseen := sorted(set(spec.weights) - named):
        return warned(
            f"`reward.weights` names {unseen[0]}, which no turn had. {' '.join(notes)}", "Check its spelling."
        )
    return passed(" ".join(notes))


def termination(exam: Exam) -> Finding:
    most = exam.environment.spec.env.max_turns
    ended = [len(episode.turns) for episode in exam.sample if episode.end_reason == "done"]
    cut = [episode for episode in exam.sample if episode.end_reason == "max_turns"]
    if ended and len(cut) <= len(ended):
        span = (
            f"{min(ended)} to {max(ended)} turns"
            if min(ended) < max(ended)
            else f"{ended[0]} turn{'s' * (ended[0] > 1)}"
        )
        return passed(f"{len(ended)} of {len(exam.sample)} random episodes ended, after {span}.")
    if not cut:
        return skipped("Random play was refused or lost before an episode could end.")
    turns = max(most, min(LONG_EPISODE, 4 * exam.affordable(0.1, turns=3)))
    long = exam.play(exam.random, [Start(exam.task_of(cut[0]), max_turns=turns)])[0]
    if long.end_reason != "done" and not ended:
        return warned(
            f"No random episode ended, even in {len(long.turns)} turns. A run cuts each at {most}.",
            "Set `done` after a limit of steps, or set `env.max_turns` to what the task needs.",
            cut[0],
        )
    detail = f"{len(cut)} of {len(exam.sample)} random episodes were cut at {most} turns"
    detail += (
        f"; left alone, one ended after {len(long.turns)}." if long.end_reason == "done" else "; the others ended."
    )
    if not ended and not any(turn.reward for episode in cut for turn in episode.turns):
        return warned(f"{detail} Nothing is paid before the cut.", f"Set `env.max_turns` to {len(long.turns)}.", long)
    return passed(detail)


@dataclass(frozen=True)
class _Breaker:
    """Plays an action that the schema, or the turn's list of legal moves, rules out."""

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [Decision.of(self.broken(episode)) for episode in episodes]

    def broken(self, episode: LiveEpisode) -> Action:
        actions = episode.environment.actions
        kind = variants(actions.schema_at(episode.observation))[0]
        action = listed_values(kind, lambda node: ["x"], 1)[0]
        outside = {name: _outside(kind["properties"][name]) for name in action}
        name = next((name for name, value in outside.items() if value is not None), None)
        if episode.start.group == 0 and name:
            return {**action, name: outside[name]}
        return {**action, next(iter(action)): [[None]]} if episode.start.group < 2 and action else {}


def _outside(field: Schema) -> Any:
    numbers = [value for value in field.get("enum", []) if type(value) is int]
    if numbers:
        return next(number for number in range(min(numbers), max(numbers) + 2) if number not in numbers)
    if "enum" in field:
        return "no_such_choice"
    if "maximum" in field:
        return int(field["maximum"]) + 1000
    return int(field["minimum"]) - 1000 if "minimum" in field else None


def invalid_action(exam: Exam) -> Finding:
    tasks = list({episode.task: exam.task_of(episode) for episode in exam.sample}.values())[:4]
    # An action with no fields is valid where every field has a default.
    breaks = len(BREAKS) - (exam.environment.actions.problem({}) is None)
    try:
        episodes = exam.play(_Breaker(), [Start(t, group=n, max_turns=1) for n in range(breaks) for t in tasks])
    except Outage as error:
        return failed(
            f"The server went down after an invalid action. {error}", "Validate actions, and answer with an error."
        )
    episodes = [episode for episode in episodes if episode.turns]
    crashed = next((episode for episode in [*episodes, *exam.sample] if _crashed(episode)), None)
    if overpaid := _overpaid(exam, episodes) or _overpaid_error(exam):
        return overpaid
    if crashed:
        turn = next((turn for turn in crashed.turns if (turn.error or "").startswith("HTTP 500")), crashed.turns[-1])
        return warned(
            f"{canonical(turn.action)[:120]} crashes the server or its session: {turn.error or crashed.detail}",
            "Answer a bad action with an error observation. A run counts such an action as the policy's mistake.",
            crashed,
        )
    refused = sum(episode.turns[0].error is not None for episode in episodes)
    return passed(f"Of {len(episodes)} invalid actions, {refused} were refused, and none was paid like a good one.")


def _crashed(episode: Episode) -> bool:
    answered_500 = any((turn.error or "").startswith("HTTP 500") for turn in episode.turns)
    dropped_on_purpose = episode.end_reason == "lost" and episode.group < len(BREAKS) and len(episode.turns) == 1
    return answered_500 or episode.detail == ENDS_THE_SESSION or dropped_on_purpose


def _overpaid(exam: Exam, episodes: list[Episode]) -> Finding | None:
    legal = [e.turns[0].reward for e in exam.sample if e.turns and e.turns[0].reward is not None]
    for number, name in enumerate(BREAKS if legal else ()):
        paid = [e for e in episodes if e.group == number and e.turns[0].reward is not None]
        least = min((episode.turns[0].reward or 0 for episode in paid), default=None)
        usual = statistics.median_high(legal)
        if least is not None and len(paid) > 1 and (least > usual or least >= max(legal) > 0):
            return warned(
                f"An action with {name}, {canonical(paid[0].turns[0].action)[:120]}, earned {least:g}. "
                f"A legal first move earns {usual:g} at the median.",
                "Pay an invalid action less than the worst legal one.",
                paid[0],
            )
    return None


def _overpaid_error(exam: Exam) -> Finding | None:
    """Actions that fit the schema, but that the environment itself calls an error."""
    paid: dict[bool, list[tuple[float, Episode]]] = {True: [], False: []}
    for episode in exam.sample:
        after = [*(turn.observation for turn in episode.turns[1:]), episode.final_observation]
        for turn, seen in zip(episode.turns, after, strict=False):
            if turn.reward is not None:
                paid[any(path.endswith("error") and value for path, value in leaves(seen))].append(
                    (turn.reward, episode)
                )
    if min(map(len, paid.values())) < 4:
        return None
    wrong, right = (statistics.median(reward for reward, _ in paid[flag]) for flag in (True, False))
    if wrong <= right:
        return None
    return warned(
        f"Turns that the environment answered with an error earned {wrong:g} at the median, and the others {right:g}.",
        "Pay an impossible action less than the worst legal one.",
        max(paid[True], key=lambda pair: pair[0])[1],
    )
