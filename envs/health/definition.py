"""The record that defines a check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from envs.health.context import CheckContext
from envs.health.finding import Finding


@dataclass(frozen=True, kw_only=True)
class CheckDefinition:
    id: str  # Public, and stored with each run, so it never changes.
    title: str  # Its subject. A warning or a failure has a title of its own, which says what was found.
    run: Callable[[CheckContext], Finding | Iterator[str | Finding]]  # A long one yields its progress first.
    is_cheap: bool = True  # Every run begins with the cheap checks. `envlab check` runs them all.
    blocks_training: bool = False  # If it fails, a model would learn from nonsense, so a run refuses to start.
    is_prerequisite: bool = False  # If it fails, no episode can be played, so the later checks are skipped.
    needs_trainable: bool = False  # It is skipped after a failure that blocks training.
