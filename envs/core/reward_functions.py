"""The user's own rewards: weights on the reward's parts, and Python functions with the signature of TRL's.

A function is named by a reference, which is `file.py:name` or `package.module:name`.
"""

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
from types import ModuleType
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.records import UNSCORED, Episode
from envs.core.rendering import render
from envs.core.seeds import derive
from envs.core.spec import RewardSpec

MAX_FIELD_CHARS = 100_000
MAX_CACHED_FILES = 32
_held: dict[str, Callable[..., Any]] = {}


def weighted(
    reward: float | None, parts: dict[str, float], weights: dict[str, float]
) -> tuple[float | None, dict[str, float]]:
    """A turn's reward and its parts, after weighting. Any of the reward that no part accounts for stays as it is."""
    scaled = {name: weights.get(name, 1.0) * value for name, value in parts.items()}
    if reward is None or not weights:
        return reward, scaled
    return reward + sum(scaled.values()) - sum(parts.values()), scaled


def name_of(reference: str) -> str:
    """The function's own name."""
    return reference.rpartition(":")[2]


def file_of(reference: str) -> Path | None:
    """The function's file, or None if the reference names a module."""
    location = reference.rpartition(":")[0]
    return Path(location).expanduser().resolve() if location.endswith(".py") else None


def labels(references: Sequence[str]) -> list[str]:
    """What each function's reward is called: its name, with as much of its path as tells it from the others.

    So `acc.py:reward` and `fmt.py:reward` are `acc.reward` and `fmt.reward`.
    """
    paths = [re.split(r"[/\\.:]", reference.replace(".py:", ":")) for reference in references]
    found = []
    for path in paths:
        others = [other for other in paths if other != path]
        length = 1
        while any(other[-length:] == path[-length:] for other in others):
            length += 1
        found.append(".".join(path[-length:]))
    return found


def load(reference: str) -> Callable[..., Any]:
    """Imports the function. A file is run again if it has changed, unless the function is `held`."""
    if reference in _held:
        return _held[reference]
    location, _, name = reference.rpartition(":")
    if not location:
        raise EnvlabError(f"Name the reward function {reference} as file.py:name.")
    try:
        path = file_of(reference)
        module = _run_file(path, path.stat().st_mtime_ns) if path else importlib.import_module(location)
        function = getattr(module, name)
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


@lru_cache(MAX_CACHED_FILES)
def _run_file(path: Path, modified_at: int) -> ModuleType:
    """Runs the file as a module. `modified_at` only serves as part of the cache's key."""
    spec: Any = importlib.util.spec_from_file_location(f"envlab_reward_{derive(str(path)):x}", path)
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    sys.path.append(str(path.parent))  # For the modules beside it.
    spec.loader.exec_module(module)
    return module


def call(references: Sequence[str], episodes: Sequence[Episode], weights: dict[str, float]) -> list[dict[str, float]]:
    """For each episode, what each function paid it, weighted. A function that answers None pays nothing."""
    paid: list[dict[str, float]] = [{} for _ in episodes]
    if not references or not episodes:
        return paid
    arguments = _arguments(episodes)
    for reference, label in zip(references, labels(references), strict=True):
        weight = weights.get(label, weights.get(name_of(reference), 1.0))
        rewards = _rewards(reference, arguments)
        if len(rewards) != len(episodes):
            raise EnvlabError(
                f"The reward function {reference} gave {len(rewards)} rewards for {len(episodes)} episodes."
            )
        for parts, reward in zip(paid, rewards, strict=True):
            if reward is not None:
                parts[label] = parts.get(label, 0.0) + weight * reward
    return paid


def _rewards(reference: str, arguments: dict[str, Any]) -> list[float | None]:
    """Calls one function, plain or async, with those of the arguments that it takes."""
    function = load(reference)
    try:
        parameters = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        values = function(**{key: value for key, value in arguments.items() if takes_all or key in parameters})
        if inspect.iscoroutine(values):
            values = asyncio.run(values)
        return [None if value is None else float(value) for value in values]
    except Exception as error:
        raise EnvlabError(f"The reward function {reference} failed: {type(error).__name__}: {error}") from error


def _arguments(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The keyword arguments that TRL gives a reward function, and `episodes`. Reset arguments act as its columns."""
    column_names = dict.fromkeys(key for episode in episodes for key in episode.reset)
    columns = {name: [episode.reset.get(name) for episode in episodes] for name in column_names}
    conversations = [_messages(episode) for episode in episodes]
    return columns | {
        "prompts": [messages[:1] for messages in conversations],
        "completions": [messages[1:] for messages in conversations],
        "completion_ids": [_completion_ids(episode) for episode in episodes],
        "episodes": list(episodes),
        "trainer_state": None,
        "log_extra": lambda *_: None,
        "log_metric": lambda *_: None,
    }


def _messages(episode: Episode) -> list[dict[str, str]]:
    """The episode in TRL's conversational form. It has no system prompt, since every policy must be scored alike."""
    messages = []
    for turn in episode.turns:
        messages.append({"role": "user", "content": render(turn.observation, [], MAX_FIELD_CHARS)})
        messages.append({"role": "assistant", "content": turn.completion})
    return messages


def _completion_ids(episode: Episode) -> list[int]:
    """The token ids that a local model wrote. Other policies leave none."""
    return [token for turn in episode.turns if turn.sample is not None for token in turn.sample.reply]


def add_task_rewards(episodes: list[Episode], spec: RewardSpec) -> None:
    """Sets each episode's `extra` to what `reward.functions` pay it. They count for every policy and in every phase."""
    played = [episode for episode in episodes if episode.turns and episode.end_reason not in UNSCORED]
    for episode, extra in zip(played, call(spec.functions, played, spec.weights), strict=True):
        broken = [name for name, value in extra.items() if not math.isfinite(value)]
        if broken:
            episode.end_reason = "bad_reward"
            episode.detail = f"The reward function {broken[0]} gave {extra[broken[0]]}."
        else:
            episode.extra = extra
