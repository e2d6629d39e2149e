"""Policies that follow a rule."""

from envs.core.policy import Start
from envs.core.records import Decision
from envs.play.episode import play
from tests.servers.quiz import best_action
from training.learning.credit import add_shaping


class Rule:
    """Plays `choose(observation)`: by default, the quiz's right answer."""

    def __init__(self, choose=best_action):
        self.choose = choose

    def act(self, episodes):
        return [Decision.of(self.choose(episode.observation)) for episode in episodes]


def play_held_out(environment, policy=None, count=6):
    """Plays `count` held-out tasks, by default with the quiz's right answers."""
    starts = [Start(task, seed=number, group=number) for number, task in enumerate(environment.tasks.held_out(count))]
    return play(environment, policy or Rule(), starts)


def scores(environment, policy=None, count=6):
    return [episode.score for episode in play_held_out(environment, policy, count)]


class Apologising(Rule):
    """Writes no action where `choose(observation)` is None."""

    def act(self, episodes):
        sorry = Decision(completion="I am sorry.", error="The reply holds no JSON object.", fault="unparsed")
        actions = [self.choose(episode.observation) for episode in episodes]
        return [Decision.of(action) if action else sorry for action in actions]


def training_rewards(episodes, spec):
    """The scores with the shaping that training adds."""
    add_shaping(episodes, spec.reward)
    return [episode.training_reward for episode in episodes]
