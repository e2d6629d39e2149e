"""Measures whether reset arguments select a task.

Servers ignore arguments that they do not know, and many draw part of the first observation at random. So a few
tasks are reset several times each, in a changing order. The arguments have an effect if the tasks' views stay
separated (see `views.py`) for more rounds than chance would explain.
"""

import random
from typing import Literal

from envs.core.errors import Rejected
from envs.core.records import canonical
from envs.core.tasks import Arguments
from envs.sources.discovery.reset_probe import ResetProbe, TaskView
from envs.sources.discovery.tasks.views import are_separated, features, fingerprint, paths_holding, without_mentions

Effect = Literal[
    "changes",  # different tasks start differently
    "validated",  # they start alike, but the server treats an unknown id differently
    "echoed",  # the server repeats whatever it is sent, and nothing else changes
    "unclear",  # resets vary at random, and nothing in them follows the task
    "none",  # every reset is alike
    "refused",
]
SeedEffect = Literal["changes", "none", "random", "refused"]

CONFIRMED_EFFECTS: tuple[Effect, ...] = ("changes", "validated")
UNKNOWN_ID = "envlab-no-such-task"
UNKNOWN_NUMBER = 987_654_321
# Rounds of resets after which chance explains a difference less than once in a thousand times.
ROUNDS_IF_CLEAR = 3
ROUNDS_IF_STEADY = 6
ROUNDS_IF_NOISY = 10


def measure_effect(probe: ResetProbe, examples: list[Arguments], with_step: bool) -> Effect:
    """The effect of two or three sets of reset arguments. One that is refused is left out if two remain."""
    return _Experiment(probe, with_step).run(examples)


def measure_seed_effect(probe: ResetProbe, arguments: Arguments) -> SeedEffect:
    """Resets one task on one seed before and after two other seeds, so that a clock does not pass for an effect."""
    if not probe.seed:
        return "refused"
    try:
        first, *others, repeated = [probe.view({"seed": seed} | arguments) for seed in (0, 1, 2, 0)]
    except Rejected:
        return "refused"
    if fingerprint(first) != fingerprint(repeated):
        return "random"
    steady_features = features(first) & features(repeated)
    return "none" if all(steady_features <= features(other) for other in others) else "changes"


class _Experiment:
    """`views[i]` holds a view of `examples[i]` from each round so far."""

    def __init__(self, probe: ResetProbe, with_step: bool) -> None:
        self.probe = probe
        self.with_step = with_step
        self.examples: list[Arguments] = []
        self.views: list[list[TaskView]] = []

    def run(self, examples: list[Arguments]) -> Effect:
        for arguments in examples:
            try:
                view = self.probe.view(arguments, self.with_step)
            except Rejected:
                continue
            self.examples.append(arguments)
            self.views.append([view])
        if len(self.examples) < 2:
            return "refused"
        try:
            self._add_rounds()
        except Rejected:
            return "refused"
        return self._effect()

    def _add_rounds(self) -> None:
        """Resets every example again, until no difference is left or chance no longer explains one."""
        # The second round runs backwards, which exposes a server that hands out its tasks in rotation.
        order = list(reversed(range(len(self.examples))))
        rng = random.Random(0)
        while are_separated(self.views) and len(self.views[0]) < self._rounds_needed():
            for position in order:
                self.views[position].append(self.probe.view(self.examples[position], self.with_step))
            rng.shuffle(order)

    def _rounds_needed(self) -> int:
        fingerprints = [{fingerprint(view) for view in views} for views in self.views]
        is_steady = all(len(of_task) == 1 for of_task in fingerprints)
        all_differ = is_steady and len(set().union(*fingerprints)) == len(fingerprints)
        is_echoed = self._is_echoed()
        if len(self.examples) > 2 and (is_echoed or all_differ):
            return ROUNDS_IF_CLEAR
        if is_steady or is_echoed:
            return ROUNDS_IF_STEADY
        return ROUNDS_IF_NOISY

    def _effect(self) -> Effect:
        if not are_separated(self.views):
            if self.with_step and self._knows_its_ids():
                return "validated"
            fingerprints = {fingerprint(view) for views in self.views for view in views}
            return "none" if len(fingerprints) == 1 else "unclear"
        sent = {str(example[name]) for name in self._varied_names() for example in self.examples if name in example}
        without_echoes = [[without_mentions(view, sent) for view in views] for views in self.views]
        if are_separated(without_echoes):
            return "changes"
        return "validated" if self._knows_its_ids() else "echoed"

    def _is_echoed(self) -> bool:
        """Whether one field always reports the value that was sent."""
        for name in self._varied_names():
            echo_paths = []
            for example, views in zip(self.examples, self.views, strict=True):
                echo_paths += [paths_holding(view, example.get(name)) for view in views]
            if set.intersection(*echo_paths):
                return True
        return False

    def _knows_its_ids(self) -> bool:
        """Whether the server tells these ids from an unknown one: by refusing it, or by not repeating it."""
        known = self.examples[0]
        if len(set(map(str, known.values()))) != 1:
            return False  # A row of several values is not an id.
        unknown = {name: UNKNOWN_NUMBER if type(value) is int else UNKNOWN_ID for name, value in known.items()}
        try:
            shown = canonical(self.probe.view(unknown, self.with_step))
        except Rejected:
            return True
        finally:
            self.probe.try_reset(known)  # A server may keep the last id as its default.
        repeats_unknown = any(str(value) in shown for value in unknown.values())
        return are_separated(self.views) and not repeats_unknown

    def _varied_names(self) -> list[str]:
        """The arguments whose values differ between the examples."""
        return [
            name for name in self.examples[0] if len({canonical(example.get(name)) for example in self.examples}) > 1
        ]
