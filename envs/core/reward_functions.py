"""The user's say in the reward: weights on its parts, and Python functions with the signature of TRL's."""

import asyncio
import importlib
import importlib.util
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.records import UNSCORED, Episode
from envs.core.rendering import render
from envs.core.seeds import derive
from envs.core.spec import RewardSpec

MAX_FIELD_CHARS = 100_000
_held: dict[str, Callable[..., Any]] = {}


def weighted(
    reward: float | None, parts: dict[str, float], weights: dict[str, float]
) -> tuple[float | None, dict[str, float]]:
    """The reward and its parts. What the parts do not explain of the reward stays as it is."""
    scaled = {name: weights.get(name, 1.0) * value for name, value in parts.items()}
    if reward is None or not weights:
        return reward, scaled
    return reward + sum(scaled.values()) - sum(parts.values()), scaled


def name_of(reference: str) -> str:
    return reference.rpartition(":")[2]


def labels(references: Sequence[str]) -> list[str]:
    """What each function's reward is called: its name, with as much of its path as tells it from the others."""
    spellings = [re.split(r"[/\\.:]", reference.replace(".py:", ":")) for reference in references]
    found = []
    for words in spellings:
        others = [other for other in spellings if other != words]
        count = next(n for n in range(1, len(words) + 2) if all(other[-n:] != words[-n:] for other in others))
        found.append(".".join(words[-count:]))
    return found


def file_of(reference: str) -> Path | None:
    place = reference.rpartition(":")[0]
    return Path(place).expanduser().resolve() if place.endswith(".py") else None


def load(reference: str) -> Callable[..., Any]:
    """`file.py:name`, or `package.module:name`."""
    if reference in _held:
        return _held[reference]
    place, _, name = reference.rpartition(":")
    if not place:
        raise EnvlabError(f"Name the reward function {reference} as file.py:name.")
    try:
        path = file_of(reference)
        function = getattr(_run_file(path, path.stat().st_mtime_ns) if path else importlib.import_module(place), name)
    except Exception as error:
        raise EnvlabError(f"Cannot load the reward function {reference}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise EnvlabError(f"{reference} is not a function.")
    return function


@contextmanager
def held(references: Sequence[str]) -> Iterator[None]:
    """Keeps the functions as they are now, so that an edit to their files does not reach a run in progress."""
    _held.update({reference: load(reference) for reference in references})
    try:
        yield
    finally:
        _held.clear()


@lru_cache(32)
def _run_file(path: Path, changed: int) -> Any:
    spec: Any = importlib.util.spec_from_file_location(f"envlab_reward_{derive(str(path)):x}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # For the modules beside it.
    spec.loader.exec_module(module)
    return module


def call(references: Sequence[str], episodes: Sequence[Episode], weights: dict[str, float]) -> list[dict[str, float]]:
    """For each episode, what each function paid it, weighted. A function that answers None pays nothing."""
    paid: list[dict[str, float]] = [{} for _ in episodes]
    arguments = _arguments(episodes) if references else {}
    for reference, label in zip(references if episodes else (), labels(references), strict=False):
        function = load(reference)
        weight = weights.get(label, weights.get(name_of(reference), 1.0))
        try:
            parameters = inspect.signature(function).parameters
            takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
            values = function(**{key: value for key, value in arguments.items() if takes_all or key in parameters})
            values = asyncio.run(values) if inspect.iscoroutine(values) else values
            numbers = [None if value is None else float(value) for value in values]
        except Exception as error:
            raise EnvlabError(f"The reward function {reference} failed: {type(error).__name__}: {error}") from error
        if len(numbers) != len(episodes):
            raise EnvlabError(
                f"The reward function {reference} gave {len(numbers)} rewards for {len(episodes)} episodes."
            )
        for parts, number in zip(paid, numbers, strict=True):
            if number is not None:
                parts[label] = parts.get(label, 0.0) + weight * number
    return paid


def _arguments(episodes: Sequence[Episode]) -> dict[str, Any]:
    """TRL's conversational form. No system prompt is in it, since every policy must be scored alike."""

    def messages(episode: Episode) -> list[dict[str, str]]:
        said = ((render(turn.observation, [], MAX_FIELD_CHARS), turn.completion) for turn in episode.turns)
        return [
            {"role": role, "content": text}
            for pair in said
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]

    talks = list(map(messages, episodes))
    columns = dict.fromkeys(key for episode in episodes for key in episode.reset)
    return {key: [episode.reset.get(key) for episode in episodes] for key in columns} | {
        "prompts": [talk[:1] for talk in talks],
        "completions": [talk[1:] for talk in talks],
        "completion_ids": [[i for turn in e.turns for i in getattr(turn.sample, "reply", ())] for e in episodes],
        "episodes": list(episodes),
        "trainer_state": None,
        "log_extra": lambda *_: None,
        "log_metric": lambda *_: None,
    }


def add_task_rewards(episodes: list[Episode], spec: RewardSpec) -> None:
    """Notes in each episode what the user's task rewards pay it, for every policy and in every phase."""
    played = [episode for episode in episodes if episode.turns and episode.end_reason not in UNSCORED]
    for episode, extra in zip(played, call(spec.functions, played, spec.weights), strict=True):
        if broken := [name for name, value in extra.items() if not math.isfinite(value)]:
            episode.end_reason = "bad_reward"
            episode.detail = f"The reward function {broken[0]} gave {extra[broken[0]]}."
        else:
            episode.extra = extra
