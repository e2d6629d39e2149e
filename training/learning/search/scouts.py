"""Scouts: episodes that are played without the model, to try what the table lacks.

A scout repeats the model's actions up to a state that the model visited, and may follow a promising path from there.
After that it takes an untried action wherever there is one, and else the most novel. It starts from a reset like any
episode, so it needs no snapshot. If the seed is ignored it may arrive elsewhere, and then learns of that place.

A step's budget of calls goes, in rounds, first to the frontiers: the states with untried actions that the model
visited, or that lie on the best known paths from those. What is left goes to scouts from the start of a task, while
chance makes the values uncertain or nothing has been found that tells the actions apart.
"""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from envs.core.policy import Start
from envs.core.records import ROUNDING, Action, Decision, Episode, Observation, Task, canonical
from envs.core.seeds import derive
from envs.play.environment import Environment
from envs.play.episode import LiveEpisode, play
from envs.play.lockstep import Watch
from envs.schema.closed import closed_actions
from training.learning.returns import invalid_turn_reward, turn_rewards
from training.learning.search.values import END, Solution, ValueTable, Visits
from training.learning.states import StateId, States

MAX_ROUNDS = 12
MIN_ROUNDS = 3  # The budget is spread over at least so many, so that later ones can use what earlier ones found.
TRIES_TO_NOTICE_CHANCE = 4  # of each action, before its outcome is taken to be certain
TRIES_OF_CHANCE = 64  # of each action, once some outcome has varied
MAX_CHANGED_SHARE = 0.1  # If a round changes the best action of fewer roots, the values have settled for this step.


@dataclass(frozen=True)
class Root:
    """A state to learn about, and the episode and turn of its first visit."""

    state: StateId
    episode: Episode
    turn: int


@dataclass(frozen=True)
class _Scout:
    task: Task
    script: tuple[Action, ...] = ()  # what it plays before it chooses for itself


class Search:
    """Fills a `ValueTable` with the episodes that it is shown, and with those of its scouts."""

    def __init__(self, environment: Environment, states: States, discount: float, table: ValueTable) -> None:
        self.environment = environment
        self.states = states
        self.discount = discount
        self.table = table
        self._fixed_actions = self._list_actions({})

    def actions_at(self, observation: Observation) -> list[str]:
        """The actions of a turn as canonical JSON, or none if they are too many to list."""
        return self._list_actions(observation) if self.environment.actions.has_legal_moves else self._fixed_actions

    def _list_actions(self, observation: Observation) -> list[str]:
        actions = self.environment.actions
        schema = actions.schema_at(observation) if observation else actions.schema
        return [canonical(action) for action in closed_actions(schema) or () if not actions.problem(action)]

    def learn_from(self, episodes: Sequence[Episode]) -> None:
        """Records every turn of the scored episodes."""
        spec = self.environment.spec.reward
        scored = [episode for episode in episodes if episode.score is not None]
        invalid_turn = invalid_turn_reward(scored, spec)
        for episode in scored:
            states = self.states.along(episode)
            rewards = turn_rewards(episode, spec, invalid_turn)
            # An episode that was merely cut short could have gone on, so its last turn is not an ending.
            if episode.end_reason != "max_turns" or episode.capped_from is not None or spec.reduce != "sum":
                states[-1] = END
                rewards[-1] += (episode.score or 0.0) - sum(turn_rewards(episode, spec, 0.0))
            self.table.record_last_reward(rewards[-1])
            task = derive(episode.task)
            for turn, state, reward, next_state in zip(episode.turns, states, rewards, states[1:], strict=False):
                actions = () if state in self.table.states else self.actions_at(turn.observation)
                visits = self.table.visit(state, actions, task)
                if turn.action is not None:
                    self.table.record(visits, canonical(turn.action), reward, next_state)

    def roots(self, episodes: Sequence[Episode]) -> list[Root]:
        """The distinct states at which these episodes acted, those of the earliest turns first."""
        visited = [
            Root(state, episode, turn)
            for episode in episodes
            if episode.score is not None
            for turn, state in enumerate(self.states.along(episode)[:-1])
        ]
        first_visits: dict[StateId, Root] = {}
        for root in sorted(visited, key=lambda root: root.turn):
            first_visits.setdefault(root.state, root)
        return list(first_visits.values())

    def explore(self, roots: Sequence[Root], calls: int, seed: int, watch: Watch) -> Solution:
        """Sends scouts for about `calls` resets and turns at most, and returns the values that are then known."""
        rng = random.Random(seed)
        calls_left = calls
        calls_per_scout = 1 + max((len(root.episode.turns) for root in roots), default=1)
        solution = self.table.solve([root.state for root in roots], self.discount)
        earlier = None  # the values before the last round from the starts
        has_settled = False
        for _ in range(MAX_ROUNDS):
            affordable = min(calls_left, calls // MIN_ROUNDS + calls_per_scout) // calls_per_scout
            if affordable < 1:
                break
            scouts = self._to_frontiers(roots, solution, affordable)
            if not scouts and not has_settled:
                scouts = self._from_starts(roots, solution, affordable, rng)
                earlier = solution
            if not scouts:
                break
            episodes = self._send(scouts, solution, rng, watch)
            spent = sum(1 + len(episode.turns) for episode in episodes)
            calls_left -= spent
            calls_per_scout = -(-spent // len(episodes))
            solution = self.solve_from_starts(episodes, [root.state for root in roots])
            has_settled = earlier is not None and _has_settled(roots, earlier, solution)
        return solution

    def survey(self, earlier: Sequence[Episode], count: int, rng: random.Random, watch: Watch) -> list[Episode]:
        """Sends `count` scouts on fresh tasks. `earlier` are the episodes so far, whose starts they may share."""
        return self._send(self._on_fresh_tasks(count, rng), self.solve_from_starts(earlier), rng, watch)

    def solve_from_starts(self, episodes: Sequence[Episode], others: Sequence[StateId] = ()) -> Solution:
        """The values of all that can be reached from the episodes' first states, and from the `others`."""
        first_states = [self.states.at([], episode.first_observation) for episode in episodes]
        return self.table.solve([*others, *first_states], self.discount)

    def _send(self, scouts: Sequence[_Scout], solution: Solution, rng: random.Random, watch: Watch) -> list[Episode]:
        starts = [Start(scout.task, group=number) for number, scout in enumerate(scouts)]
        episodes = play(self.environment, _Scouting(self, scouts, solution, rng), starts, watch)
        self.learn_from(episodes)
        return episodes

    def _on_fresh_tasks(self, count: int, rng: random.Random) -> list[_Scout]:
        order = f"scouts {rng.random()}"
        return [_Scout(self.environment.tasks.training(order, index)) for index in range(count)]

    def _to_frontiers(self, roots: Sequence[Root], solution: Solution, limit: int) -> list[_Scout]:
        """A scout for each untried action of each frontier. Frontiers of the earliest turns come first."""

        def by_value(state: StateId, action: str) -> float:
            return solution.values[state][action]

        def by_reward(state: StateId, action: str) -> float:
            """What lies beyond an action is valued by few tries at first, so its own reward may be the better guide."""
            return self.table.states[state].tries[action].mean_reward

        scouts: list[_Scout] = []
        frontiers = set()
        for root in roots:
            for preference in (by_reward, by_value):
                for state, path in self._path_from(root, preference):
                    untried = self.table.states[state].untried
                    if untried and state not in frontiers:
                        frontiers.add(state)
                        lead_in = [turn.action for turn in root.episode.turns[: root.turn] if turn.action is not None]
                        scouts += [_Scout(Task(root.episode.reset), (*lead_in, *path))] * len(untried)
                    if untried:
                        break
        return scouts[:limit]

    def _path_from(
        self, root: Root, preference: Callable[[StateId, str], float]
    ) -> Iterator[tuple[StateId, list[Action]]]:
        """Follows the preferred actions through the table, and yields each state with the actions that lead to it."""
        state = root.state
        path: list[Action] = []
        passed = set()
        while state in self.table.states and state not in passed:
            if root.turn + len(path) >= self.environment.spec.env.max_turns:
                return
            yield state, path
            passed.add(state)
            tries = self.table.states[state].tries
            if not tries:
                return
            ranks = {action: preference(state, action) for action in tries}
            if len(ranks) > 1 and is_level(list(ranks.values())):
                return
            best = max(ranks, key=ranks.__getitem__)
            path = [*path, json.loads(best)]
            state = tries[best].usual_next_state

    def _from_starts(self, roots: Sequence[Root], solution: Solution, count: int, rng: random.Random) -> list[_Scout]:
        """Scouts that follow novelty from the start of a task, if there is still something to find out."""
        if not any(self._is_uncertain(root.state, solution) for root in roots):
            return []
        # Where states recur across tasks, a fresh task brings fresh luck. Elsewhere it would tell nothing of these.
        recurring = sum(len(self.table.states[root.state].tasks) > 1 for root in roots)
        if 2 * recurring > len(roots):
            return self._on_fresh_tasks(count, rng)
        return [_Scout(Task(rng.choice(roots).episode.reset)) for _ in range(count)]

    def _is_uncertain(self, state: StateId, solution: Solution) -> bool:
        tries = self.table.states[state].tries
        if not tries:
            return False
        novelty = max(solution.novelty[state].values())
        enough_tries = TRIES_OF_CHANCE if self.table.has_chance else TRIES_TO_NOTICE_CHANCE
        if len(self.table.states[state].tasks) > 1 and novelty > 1 / (1 + enough_tries):
            return True
        leads_to_something_newer = novelty > 1 / (1 + min(each.count for each in tries.values()))
        return leads_to_something_newer and is_level(list(solution.values[state].values()))


def _has_settled(roots: Sequence[Root], earlier: Solution, later: Solution) -> bool:
    """Whether nearly every root has a best action, and the same one as earlier."""

    def best(solution: Solution, state: StateId) -> str | None:
        values = solution.values.get(state)
        return max(values, key=values.__getitem__) if values and not is_level(list(values.values())) else None

    pairs = [(best(earlier, root.state), best(later, root.state)) for root in roots]
    return sum(now is None or now != before for before, now in pairs) <= MAX_CHANGED_SHARE * len(roots)


def is_level(values: Sequence[float]) -> bool:
    """Whether the values are equal but for the error of value iteration."""
    return max(values) - min(values) <= 1e3 * ROUNDING * max(map(abs, values))


class _Scouting:
    """The `Policy` of one round's scouts. Scout number n plays the episode of group n."""

    def __init__(self, search: Search, scouts: Sequence[_Scout], solution: Solution, rng: random.Random) -> None:
        self.search = search
        self.scouts = scouts
        self.solution = solution
        self.rng = rng
        self.unclaimed: dict[StateId, list[str]] = {}  # untried actions that no scout of this round has taken
        self.taken: dict[tuple[StateId, str], int] = {}  # how often scouts of this round have taken each tried action

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [Decision.of(self._action(episode)) for episode in episodes]

    def _action(self, episode: LiveEpisode) -> Action:
        script = self.scouts[episode.start.group].script
        if len(episode.turns) < len(script):
            return script[len(episode.turns)]

        state = self.search.states.at(episode.turns, episode.observation)
        actions = self.search.actions_at(episode.observation)
        if state not in self.unclaimed:
            untried = self.search.table.states.get(state, Visits(actions)).untried
            self.unclaimed[state] = self.rng.sample(untried, len(untried))
        if self.unclaimed[state]:
            return json.loads(self.unclaimed[state].pop())
        if not actions:
            return episode.environment.actions.random(episode.observation, self.rng)

        # The table learns nothing during a round, so an action's novelty is worn down here as it is taken.
        novelty = self.solution.novelty.get(state, {})
        shuffled = self.rng.sample(actions, len(actions))
        chosen = min(shuffled, key=lambda action: 1 / novelty.get(action, 0.5) + self.taken.get((state, action), 0))
        self.taken[state, chosen] = self.taken.get((state, chosen), 0) + 1
        return json.loads(chosen)
