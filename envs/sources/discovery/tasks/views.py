"""Compares what a server shows of different tasks, when part of what it shows is random.

A *feature* of a view is a field's value, or a word in it. Tasks are *separated* if some feature is in every view
of one task and in no view of another.
"""

import itertools
import re
from typing import Any

from envs.core.noise import Noise
from envs.core.observation import leaves
from envs.core.records import canonical
from envs.sources.discovery.reset_probe import TaskView

Feature = tuple[str, str]  # a field's path, and a value or word there

WORD = re.compile(r"\w+(?:[.:/-]\w+)*")
MAX_TEXT_CHARS = 50_000
MIN_ID_CHARS = 4
MIN_TIMESTAMP = 1e9


def features(view: TaskView) -> set[Feature]:
    found = set()
    for path, value in leaves(view):
        text = value if isinstance(value, str) else canonical(value)
        found.add((path, text))
        found.update((path, word) for word in WORD.findall(text[:MAX_TEXT_CHARS]))
        if isinstance(value, list):
            found.add((path, f"{len(value)} items"))
    return found


def are_separated(views_by_task: list[list[TaskView]]) -> bool:
    always = []
    ever = []
    for views in views_by_task:
        feature_sets = [features(view) for view in views]
        always.append(set.intersection(*feature_sets))
        ever.append(set.union(*feature_sets))
    pairs = itertools.permutations(range(len(views_by_task)), 2)
    return any(always[one] - ever[other] for one, other in pairs)


def fingerprint(view: TaskView) -> int:
    """Equal for views that differ only in what looks like an id or a clock."""
    kept = {}
    for path, value in leaves(view):
        if isinstance(value, int | float) and value > MIN_TIMESTAMP:
            continue
        if isinstance(value, str):
            value = WORD.sub(_blank_if_id, value[:MAX_TEXT_CHARS])
        # `Noise` goes by a field's own name, so each value is kept under that.
        kept[path] = {path.rpartition(".")[2]: value}
    return Noise().fingerprint(kept)


def paths_holding(view: TaskView, value: Any) -> set[str]:
    """The fields of a view that hold exactly this value."""
    return {path for path, leaf in leaves(view) if str(leaf) == str(value)}


def without_mentions(view: TaskView, values: set[str]) -> TaskView:
    """The view with every mention of a one-word value blanked, so that a mere echo is no difference."""
    words = [value for value in values if WORD.fullmatch(value)]
    if not words:
        return view
    mention = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, words))})(?![\w-])")
    return {path: mention.sub("", str(value)) for path, value in leaves(view)}


def _blank_if_id(match: re.Match[str]) -> str:
    word = match[0]
    return "" if len(word) >= MIN_ID_CHARS and re.search(r"\d", word) else word
