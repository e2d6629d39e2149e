"""Checks of actions: that those made from the schema are understood, and what an invalid one earns."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envs.core.errors import Outage
from envs.core.feedback import complaints, usual_complaint
from envs.core.records import Action, Decision, Episode, canonical
from envs.health.context import CheckContext
from envs.health.report import Finding, counted, failed, passed, warned
from envs.play.episode import ENDS_THE_SESSION, LiveEpisode, Start
from envs.schema.normalise import Schema, variants
from envs.schema.sample import listed_values

BREAKS = ("an unknown or out-of-range value", "a wrong type", "no fields")


def action_schema(exam: CheckContext) -> Finding:
    actions = exam.environment.actions
    episodes = [*(first for first, _ in exam.solos), *exam.sample]
    turns = [turn for episode in episodes for turn in episode.turns]
    if turns and all(turn.error for turn in turns):
        return failed(
            f"The server refused all {len(turns)} actions made from its schema, saying: {turns[0].error}",
            "If that is the server's own failure, see its log. Else give `env.action_schema`, narrow the fields "
            "with `actions.choices`, or set `env.step_body`.",
            episodes[0],
        )
    notes = [f"{counted(len(variants(actions.schema)), 'kind')} of action, from {exam.environment.schema_origin}."]
    if actions.dropped_keywords:
        notes.append(f"The grammar cannot enforce {', '.join(actions.dropped_keywords)}; actions are checked after.")
    if refused := sum(turn.error is not None for turn in turns):
        notes.append(f"The server refused {refused} of {len(turns)} random actions, by rules outside the schema.")
    usual = usual_complaint(episodes)
    if usual and usual[1] > (len(turns) - sum(map(_ends_after_a_complaint, episodes))) / 2:
        line, count, episode = usual
        return warned(
            f'{count} of {len(turns)} actions made from the schema drew the same complaint: "{line[:200]}" '
            + " ".join(notes),
            "State the values in the schema or in `actions.choices`. If the field is free text, make sure that the "
            "prompt gives its form.",
            episode,
        )
    return passed(" ".join(notes))


def _ends_after_a_complaint(episode: Episode) -> bool:
    """Whether a game gave one warning and then ended, so that its last turn could draw no complaint."""
    *earlier, last = complaints(episode) or [None]
    return episode.end_reason == "done" and last is None and bool(earlier) and earlier[-1] is not None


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


def invalid_action(exam: CheckContext) -> Finding:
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


def _overpaid(exam: CheckContext, episodes: list[Episode]) -> Finding | None:
    legal = [e.turns[0].reward for e in exam.sample if e.turns and e.turns[0].reward is not None]
    for number, name in enumerate(BREAKS if legal else ()):
        paid = [e for e in episodes if e.group == number and e.turns[0].reward is not None]
        least = min((episode.turns[0].reward or 0 for episode in paid), default=None)
        usual = statistics.median_high(legal)
        if (
            least is not None
            and len(paid) > 1
            and (least > usual + exam.tolerance or least >= max(legal) > max(0, min(legal)))
        ):
            return warned(
                f"An action with {name}, {canonical(paid[0].turns[0].action)[:120]}, earned {least:g}. "
                f"A legal first move earns {usual:g} at the median.",
                "Pay an invalid action less than the worst legal one.",
                paid[0],
            )
    return None


def _overpaid_error(exam: CheckContext) -> Finding | None:
    """Actions that fit the schema, but that the environment itself complains of."""
    paid: dict[bool, list[tuple[float, Episode]]] = {True: [], False: []}
    for episode in exam.sample:
        for turn, complaint in zip(episode.turns, complaints(episode), strict=True):
            if turn.reward is not None:
                paid[complaint is not None].append((turn.reward, episode))
    if min(map(len, paid.values())) < 4:
        return None
    wrong, right = (statistics.median(reward for reward, _ in paid[flag]) for flag in (True, False))
    if wrong <= right + exam.tolerance:
        return None
    return warned(
        f"Turns that drew a complaint earned {wrong:g} at the median, and the others {right:g}.",
        "Pay an impossible action less than the worst legal one.",
        max(paid[True], key=lambda pair: pair[0])[1],
    )
