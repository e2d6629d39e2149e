"""Plays by the table, without the model."""

import json
from collections.abc import Sequence

from envs.core.policy import Start
from envs.core.records import Decision, Episode, Task
from envs.play.baselines import RandomPolicy
from envs.play.episode import LiveEpisode, play
from envs.play.lockstep import Watch
from training.learning.search.scouts import Search, is_level
from training.learning.search.values import Solution
from training.learning.states import States


class BestKnown:
    """A `Policy` that takes the action with the highest value, and a random one in a state that the table lacks."""

    def __init__(self, states: States, solution: Solution) -> None:
        self.states = states
        self.values = solution.values

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        return [self._decide(episode) for episode in episodes]

    def _decide(self, episode: LiveEpisode) -> Decision:
        values = self.values.get(self.states.at(episode.turns, episode.observation))
        if not values:
            return RandomPolicy().act([episode])[0]
        return Decision.of(json.loads(max(values, key=values.__getitem__)))


def best_episodes(search: Search, solution: Solution, episodes: Sequence[Episode], watch: Watch) -> list[Episode]:
    """Plays each of the episodes' tasks once more, as well as the table can, if it knows where to begin.

    A model that goes wrong at its second turn never sees the fifth turn of good play. These episodes supply that state.
    """
    starts = {}
    for episode in episodes:
        first_values = solution.values.get(search.states.at([], episode.first_observation))
        if first_values and not is_level(list(first_values.values())):
            starts[episode.group] = Start(Task(episode.reset), group=episode.group)
    return play(search.environment, BestKnown(search.states, solution), list(starts.values()), watch)
