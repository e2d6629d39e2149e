"""Checks that copying a field of the observation into the action does not solve the task."""

import contextlib
import copy
import itertools
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envs.core.observation import leaves, lookup, readable
from envs.core.records import Action, Decision, Observation, canonical, mean_score
from envs.core.scoring import set_scores
from envs.health.best_play import SHOW_GOOD_PLAY, matches_best_play, on_which_tasks
from envs.health.context import CheckContext
from envs.health.definition import CheckDefinition
from envs.health.finding import Finding, passed, skipped, warned
from envs.play.baselines import best_of
from envs.play.episode import LiveEpisode
from envs.schema.nodes import Schema, accepts, variants
from envs.schema.patterns import FILLER
from envs.schema.sample import fit_text, listed_values
from envs.schema.space import ActionSpace

REQUEST_SHARE = 0.15
MAX_POLICIES = 24
MAX_BASES_PER_VARIANT = 6
# A copy is worth playing if it gives a valid action for most of the first few tasks.
TRIAL_OBSERVATIONS = 8
MIN_VALID_SHARE = 0.75


@dataclass(frozen=True)
class _CopyPolicy:
    """Plays `base`, with the observation's field `source` copied into its field `target`."""

    source: str
    target: str  # If it is "", the copied value is the whole action.
    base: Action

    def act(self, episodes: Sequence[LiveEpisode]) -> list[Decision]:
        copies = [self.copied(episode.environment.actions, episode.observation) for episode in episodes]
        return [Decision.of(action or self.base) for action in copies]

    def copied(self, actions: ActionSpace, observation: Observation) -> Action | None:
        """The action with the value copied in, or None if that makes no valid action."""
        for value in _conversions(lookup(observation, self.source)):
            action = self._with_value(value)
            if action and actions.problem(action) is None and accepts(actions.schema_at(observation), action):
                return action
        return None

    def _with_value(self, value: Any) -> Any:
        if not self.target:
            return value
        action = copy.deepcopy(self.base)
        parent_path, _, name = self.target.rpartition(".")
        parent = lookup(action, parent_path) if parent_path else action
        parent[name] = value
        return action


def no_solution_leakage(context: CheckContext) -> Finding:
    environment = context.environment
    policies = _copy_policies(context)
    if not policies:
        return passed("No observation field that varies with the task fits a field of the action.")
    best, played = best_of(environment, policies, context.tasks, context.affordable(REQUEST_SHARE), context.watch)
    policy = policies[best]
    episodes = played[best]
    set_scores([*episodes, *context.scored_episodes()], environment.spec.reward, environment.floors)
    mean = mean_score(episodes) or 0
    blind_mean = mean_score(context.blind.best_episodes)

    target = f"`{policy.target}`" if policy.target else "the action"
    result = f"Copying the observation's `{policy.source}` into {target} scored {mean:.3g}"
    if not matches_best_play(context, episodes):
        return passed(f"{result}, and no other copy that was tried did better.")
    if blind_mean is not None and mean <= blind_mean:
        return skipped(f"{result}, but blind play does as well. Mend that first, and check again.")
    return warned(
        "Copying a field pays",
        f"{result}: about the best seen {on_which_tasks(context, episodes)}.",
        f"If `{policy.source}` gives the answer away, take it out of the observation. {SHOW_GOOD_PLAY}",
        episodes[0],
    )


def _conversions(value: Any) -> list[Any]:
    """The value as it is, as text, and parsed as JSON."""
    if value is None:
        return []
    values = [value, str(value)]
    with contextlib.suppress(ValueError, TypeError):
        values.append(json.loads(value))
    return values


def _copy_policies(context: CheckContext) -> list[_CopyPolicy]:
    """The copies that give valid actions which vary with the task. Of those that act alike, the first is kept."""
    actions = context.environment.actions
    openings = [readable(episode.first_observation) for episode in context.sample]
    sources = _varying_paths(openings)
    policies: dict[str, _CopyPolicy] = {}
    for base in _base_actions(context):
        targets = ["", *(path for path, _ in leaves(base) if path)]
        for source, target in itertools.product(sources, targets):
            policy = _CopyPolicy(source, target, base)
            copies = [policy.copied(actions, opening) for opening in openings[:TRIAL_OBSERVATIONS]]
            is_mostly_valid = sum(map(bool, copies)) >= MIN_VALID_SHARE * len(copies)
            if is_mostly_valid and len(set(map(canonical, copies))) > 1:
                policies.setdefault(canonical(copies), policy)
    return list(policies.values())[:MAX_POLICIES]


def _varying_paths(openings: list[Observation]) -> list[str]:
    """The fields, at the top level or at a leaf, that are not the same in all these first observations."""
    paths = dict.fromkeys([*openings[0], *(path for path, _ in leaves(openings[0]))])
    return [path for path in paths if len({canonical(lookup(opening, path)) for opening in openings}) > 1]


def _base_actions(context: CheckContext) -> list[Action]:
    """The actions to copy into: that of the best blind policy, and then a few of each kind."""

    def filler(node: Schema) -> list[str]:
        return [fit_text(node, FILLER, random.Random(0))]

    blind = context.blind.best
    bases = [blind.actions[0] if blind else {}]
    for variant in variants(context.environment.actions.schema):
        bases += listed_values(variant, filler, MAX_BASES_PER_VARIANT)
    return bases


CHECK = CheckDefinition(
    id="semantic.no_solution_leakage",
    title="Copied answers",
    run=no_solution_leakage,
    is_cheap=False,
)
