"""Checks that an invalid action is not paid like a good one, and does not crash the server."""

import statistics
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from envs.core.errors import Outage
from envs.core.feedback import complaints
from envs.core.policy import Start
from envs.core.records import Action, Decision, Episode, Turn, canonical
from envs.health.context import CheckContext, task_of
from envs.health.definition import CheckDefinition
from envs.health.faults import action_closed_session, turn_with_server_error
from envs.health.finding import Finding, failed, passed, warned
from envs.play.episode import LiveEpisode
from envs.schema.nodes import Schema, variants
from envs.schema.patterns import FILLER
from envs.schema.sample import listed_values

MAX_TASKS = 4
MIN_PAID_EPISODES = 2
MIN_TURNS_TO_COMPARE = 4
MAX_QUOTED_CHARS = 120
OUT_OF_RANGE_BY = 1000
WRONGLY_TYPED = [[None]]  # Hardly any field takes a list of lists.


class Flaw(IntEnum):
    """How an action is made invalid. An episode's group is the number of its flaw."""

    BAD_VALUE = 0
    WRONG_TYPE = 1
    NO_FIELDS = 2


FLAW_PHRASES = {
    Flaw.BAD_VALUE: "an unknown or out-of-range value",
    Flaw.WRONG_TYPE: "a wrong type",
    Flaw.NO_FIELDS: "no fields",
}


class _Payment(NamedTuple):
    reward: float
    episode: Episode


class _InvalidPolicy:
    """Plays an action that the schema, or the turn's list of legal moves, rules out."""

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [Decision.of(self._action(episode)) for episode in episodes]

    def _action(self, episode: LiveEpisode) -> Action:
        flaw = Flaw(episode.start.group)
        variant = variants(episode.environment.actions.schema_at(episode.observation))[0]
        [valid] = listed_values(variant, lambda node: [FILLER], limit=1)
        if flaw is Flaw.NO_FIELDS or not valid:
            return {}
        if flaw is Flaw.BAD_VALUE:
            for name in valid:
                value = _value_outside(variant["properties"][name])
                if value is not None:
                    return {**valid, name: value}
        # If no field has a range or an enum, a wrong type stands in for a bad value too.
        return {**valid, next(iter(valid)): WRONGLY_TYPED}


def invalid_action(context: CheckContext) -> Finding:
    try:
        episodes = _play_invalid_actions(context)
    except Outage as error:
        return failed(
            "An invalid action takes the server down",
            f"The server went down after an invalid action. {error}",
            "Validate actions, and answer with an error.",
        )
    finding = _invalid_action_pays(context, episodes) or _complaint_pays(context) or _crash(context, episodes)
    if finding:
        return finding
    refused = sum(episode.turns[0].error is not None for episode in episodes)
    return passed(f"Of {len(episodes)} invalid actions, {refused} were refused, and none was paid like a good one.")


def _play_invalid_actions(context: CheckContext) -> list[Episode]:
    """One turn for each flaw, on each of a few tasks."""
    tasks = list({episode.task: task_of(episode) for episode in context.sample}.values())[:MAX_TASKS]
    flaws = list(Flaw)
    if context.environment.actions.problem({}) is None:
        flaws.remove(Flaw.NO_FIELDS)  # Every field has a default, so such an action is valid.
    starts = [Start(task, group=flaw.value, max_turns=1) for flaw in flaws for task in tasks]
    return [episode for episode in context.play(_InvalidPolicy(), starts) if episode.turns]


def _value_outside(field: Schema) -> Any:
    """A value that the field's enum or range rules out, or None if it has neither."""
    numbers = [value for value in field.get("enum", []) if type(value) is int]
    if numbers:
        return next(number for number in range(min(numbers), max(numbers) + 2) if number not in numbers)
    if "enum" in field:
        return "no_such_choice"
    if "maximum" in field:
        return int(field["maximum"]) + OUT_OF_RANGE_BY
    if "minimum" in field:
        return int(field["minimum"]) - OUT_OF_RANGE_BY
    return None


def _invalid_action_pays(context: CheckContext, episodes: list[Episode]) -> Finding | None:
    """Finds a flaw that always earns more than the median legal first move, or as much as the best one."""
    legal = _first_rewards(context.sample)
    if not legal:
        return None
    median = statistics.median_high(legal)
    best_is_a_gain = max(legal) > max(0, min(legal))
    for flaw in Flaw:
        paid = [episode for episode in episodes if episode.group == flaw and episode.turns[0].reward is not None]
        if len(paid) < MIN_PAID_EPISODES:
            continue
        lowest = min(_first_rewards(paid))
        if lowest > median + context.tolerance or (best_is_a_gain and lowest >= max(legal)):
            return warned(
                "Invalid actions pay",
                f"An action with {FLAW_PHRASES[flaw]}, {_quoted_action(paid[0].turns[0])}, earned {lowest:g}. "
                f"A legal first move earns {median:g} at the median.",
                "Pay an invalid action less than the worst legal one.",
                paid[0],
            )
    return None


def _first_rewards(episodes: list[Episode]) -> list[float]:
    rewards = [episode.turns[0].reward for episode in episodes if episode.turns]
    return [reward for reward in rewards if reward is not None]


def _complaint_pays(context: CheckContext) -> Finding | None:
    """Finds that the actions which fit the schema, but which the observation calls invalid, earn more than others."""
    with_complaint = []
    without_complaint = []
    for episode in context.sample:
        for turn, complaint in zip(episode.turns, complaints(episode), strict=True):
            if turn.reward is None:
                continue
            if complaint is None:
                without_complaint.append(_Payment(turn.reward, episode))
            else:
                with_complaint.append(_Payment(turn.reward, episode))
    if min(len(with_complaint), len(without_complaint)) < MIN_TURNS_TO_COMPARE:
        return None
    median_with = statistics.median(payment.reward for payment in with_complaint)
    median_without = statistics.median(payment.reward for payment in without_complaint)
    if median_with <= median_without + context.tolerance:
        return None
    return warned(
        "Impossible actions pay",
        f"Turns that drew a complaint earned {median_with:g} at the median, and the others {median_without:g}.",
        "Pay an impossible action less than the worst legal one.",
        max(with_complaint, key=lambda payment: payment.reward).episode,
    )


def _crash(context: CheckContext, episodes: list[Episode]) -> Finding | None:
    """Finds an action, invalid or random, that crashes the server or closes its session."""
    for episode in [*episodes, *context.sample]:
        server_error = turn_with_server_error(episode)
        lost_at_once = episode.end_reason == "lost" and episode.group < len(Flaw) and len(episode.turns) == 1
        if server_error or action_closed_session(episode) or lost_at_once:
            turn = server_error or episode.turns[-1]
            return warned(
                "An action crashes the server",
                f"{_quoted_action(turn)} crashes the server or its session: {turn.error or episode.detail}",
                "Answer a bad action with an error observation. A run counts such an action as the policy's mistake.",
                episode,
            )
    return None


def _quoted_action(turn: Turn) -> str:
    return canonical(turn.action)[:MAX_QUOTED_CHARS]


CHECK = CheckDefinition(id="envlab.invalid_action", title="Invalid actions", run=invalid_action, is_cheap=False)
