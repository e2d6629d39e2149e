"""A table of what each action has led to in each state, and the values that follow from it.

The table is an empirical model of the environment. Value iteration solves it for

    Q(s, a) = the mean over the tries of a in s of (reward + discount * V(next state))
    V(s)    = the largest Q(s, a) among the actions that were tried

An ending is measured from the worst one, as in `returns.py`. A state in which nothing has been tried yet is taken to be
worth as much as the state before it.

Novelty is the same with 1 / (1 + tries) for a reward, and a maximum for the sum. Following it leads to the nearest
action that has been tried least.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import TypeAdapter

from envs.core.records import ROUNDING
from training.learning.states import StateId

END: StateId = -1  # where an action leads that ends the episode
MAX_TRIED_ACTIONS = 50_000  # Beyond this, the states that were visited longest ago are forgotten.
MAX_COUNTED_TASKS = 16
MAX_ITERATIONS = 400
NOVELTY_DISCOUNT = 0.9


@dataclass
class Tries:
    """What has come of one action in one state."""

    count: int = 0
    total_reward: float = 0.0
    next_states: dict[StateId, int] = field(default_factory=dict)  # how often each followed

    @property
    def mean_reward(self) -> float:
        return self.total_reward / self.count

    @property
    def usual_next_state(self) -> StateId:
        return max(self.next_states, key=self.next_states.__getitem__)


@dataclass
class Visits:
    """What is known of one state. Actions are their canonical JSON."""

    untried: list[str]
    tries: dict[str, Tries] = field(default_factory=dict)
    tasks: list[int] = field(default_factory=list)  # hashes of the first tasks in which it occurred


@dataclass(frozen=True)
class Solution:
    """For each state and each action that was tried there, its Q and its novelty."""

    values: dict[StateId, dict[str, float]]
    novelty: dict[StateId, dict[str, float]]


@dataclass
class ValueTable:
    states: dict[StateId, Visits] = field(default_factory=dict)  # the one that was visited last comes last
    worst_ending: float | None = None
    has_chance: bool = False  # whether one action in one state has had different outcomes

    @classmethod
    def from_json(cls, data: bytes) -> "ValueTable":
        return _JSON.validate_json(data)

    def to_json(self) -> bytes:
        return _JSON.dump_json(self)

    def visit(self, state: StateId, actions: Iterable[str], task: int) -> Visits:
        """Returns the state's entry. If there is none yet, `actions` are all that can be tried there."""
        visits = self.states.pop(state, None) or Visits(list(actions))
        self.states[state] = visits
        if task not in visits.tasks and len(visits.tasks) < MAX_COUNTED_TASKS:
            visits.tasks.append(task)
        return visits

    def record(self, visits: Visits, action: str, reward: float, next_state: StateId) -> None:
        """Adds one try of an action to a state's entry."""
        if action not in visits.tries:
            visits.tries[action] = Tries()
            if action in visits.untried:
                visits.untried.remove(action)
        tries = visits.tries[action]
        if tries.count and (next_state not in tries.next_states or not math.isclose(reward, tries.mean_reward)):
            self.has_chance = True
        tries.count += 1
        tries.total_reward += reward
        tries.next_states[next_state] = tries.next_states.get(next_state, 0) + 1

    def record_last_reward(self, reward: float) -> None:
        """Is given that of each episode, also of one that was cut short. Else a goal could be the worst ending."""
        if self.worst_ending is None or reward < self.worst_ending:
            self.worst_ending = reward

    def forget_oldest(self) -> None:
        excess = sum(len(visits.tries) + len(visits.untried) for visits in self.states.values()) - MAX_TRIED_ACTIONS
        while excess > 0:
            oldest = self.states.pop(next(iter(self.states)))
            excess -= len(oldest.tries) + len(oldest.untried)

    def solve(self, roots: Iterable[StateId], discount: float) -> Solution:
        """Solves the part of the table that can be reached from the roots."""
        reachable = self._reachable(roots)
        if not reachable:
            return Solution({}, {})
        graph = _Graph(self, reachable)
        ending_bonus = -(self.worst_ending or 0.0) if discount else 0.0
        return Solution(graph.by_state(graph.values(discount, ending_bonus)), graph.by_state(graph.novelty()))

    def _reachable(self, roots: Iterable[StateId]) -> list[StateId]:
        found: dict[StateId, None] = {}
        pending = list(roots)
        while pending:
            state = pending.pop()
            visits = self.states.get(state)
            if state not in found and visits and visits.tries:
                found[state] = None
                pending += [next_state for tries in visits.tries.values() for next_state in tries.next_states]
        return list(found)


_JSON = TypeAdapter(ValueTable)


class _Graph:
    """Some states of a table as arrays. A pair is a state with one of its actions, and an edge is where that led."""

    def __init__(self, table: ValueTable, states: Sequence[StateId]) -> None:
        index_of = {state: index for index, state in enumerate(states)}
        self.visits = {state: table.states[state] for state in states}
        first_pairs = []
        pairs: list[Tries] = []
        edges = []
        for state, visits in self.visits.items():
            first_pairs.append(len(pairs))
            for tries in visits.tries.values():
                for next_state, count in tries.next_states.items():
                    is_unknown = next_state != END and next_state not in index_of
                    target = index_of.get(next_state, index_of[state])
                    edges.append((len(pairs), target, count / tries.count, next_state == END, is_unknown))
                pairs.append(tries)
        self.first_pairs = np.array(first_pairs)
        self.rewards = np.array([tries.mean_reward for tries in pairs])
        self.counts = np.array([tries.count for tries in pairs])
        self.has_untried = np.array([bool(visits.untried) for visits in self.visits.values()])
        self.edge_pair, self.edge_target, self.edge_share, self.edge_ends, self.edge_is_unknown = map(
            np.array, zip(*edges, strict=True)
        )

    def values(self, discount: float, ending_bonus: float) -> np.ndarray:
        """Q for each pair."""
        state_values = np.zeros(len(self.visits))
        for _ in range(MAX_ITERATIONS):
            onward = np.where(self.edge_ends, ending_bonus, discount * state_values[self.edge_target])
            values = self.rewards + self._mean_over_edges(onward)
            previous = state_values
            state_values = np.maximum.reduceat(values, self.first_pairs)
            if np.abs(state_values - previous).max() <= ROUNDING * np.abs(state_values).max():
                break
        return values

    def novelty(self) -> np.ndarray:
        """The novelty of each pair."""
        own = 1 / (1 + self.counts)
        state_novelty = self.has_untried.astype(float)
        for _ in range(MAX_ITERATIONS):
            onward = np.where(self.edge_is_unknown, 1.0, state_novelty[self.edge_target]) * ~self.edge_ends
            novelty = np.maximum(own, NOVELTY_DISCOUNT * self._mean_over_edges(onward))
            previous = state_novelty
            state_novelty = np.maximum(self.has_untried, np.maximum.reduceat(novelty, self.first_pairs))
            if np.allclose(state_novelty, previous):
                break
        return novelty

    def by_state(self, of_pairs: np.ndarray) -> dict[StateId, dict[str, float]]:
        numbers = iter(of_pairs.tolist())
        return {state: {action: next(numbers) for action in visits.tries} for state, visits in self.visits.items()}

    def _mean_over_edges(self, of_edges: np.ndarray) -> np.ndarray:
        return np.bincount(self.edge_pair, self.edge_share * of_edges, len(self.rewards))
