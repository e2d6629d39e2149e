"""Measures whether reset arguments select a task.

Servers ignore arguments that they do not know, and many draw part of an opening at random. So a few tasks are
reset several times each, in a changing order. The arguments have an effect if some feature of the opening,
a field's value or a word in it, is always there for one task and never for another.
"""

import itertools
import random
import re
from typing import Any, Literal

from envs.core.errors import Rejected
from envs.core.noise import Noise
from envs.core.observation import leaves
from envs.core.records import canonical
from envs.core.tasks import Arguments
from envs.sources.probe import Probe

Effect = Literal[
    "changes",  # different tasks open differently
    "validated",  # they open alike, but the server treats an unknown id differently
    "echoed",  # the server repeats whatever it is sent, and nothing else changes
    "unclear",  # openings vary at random, and nothing in them follows the task
    "none",
    "refused",
]
SeedEffect = Literal["changes", "none", "random", "refused"]
Opening = dict[str, Any]
Feature = tuple[str, str]

CONFIRMED: tuple[Effect, ...] = ("changes", "validated")
UNKNOWN_ID = "envlab-no-such-task"
UNKNOWN_NUMBER = 987_654_321
# Rounds of resets after which chance explains a difference less than once in a thousand times.
CLEAR_ROUNDS = 3
STEADY_ROUNDS = 6
NOISY_ROUNDS = 10
MAX_TEXT_CHARS = 50_000
MIN_CLOCK = 1e9
WORD = re.compile(r"\w+(?:[.:/-]\w+)*")


def measure(probe: Probe, examples: list[Arguments], deep: bool = False) -> Effect:
    """The effect of two or three sets of reset arguments. One that is refused is left out if two remain."""
    accepted = []
    openings: list[list[Opening]] = []
    for arguments in examples:
        try:
            openings.append([probe.look(arguments, deep)])
        except Rejected:
            continue
        accepted.append(arguments)
    if len(accepted) < 2:
        return "refused"
    try:
        _repeat(probe, accepted, openings, deep)
    except Rejected:
        return "refused"
    sent = _varied_values(accepted)
    if not _separates(openings):
        if deep and _validates(probe, accepted, openings):
            return "validated"
        return "none" if len({_content(each) for group in openings for each in group}) == 1 else "unclear"
    if _separates([[_without(each, sent) for each in group] for group in openings]):
        return "changes"
    return "validated" if _validates(probe, accepted, openings) else "echoed"


def measure_seed(probe: Probe, arguments: Arguments) -> SeedEffect:
    """Resets one task on one seed before and after two other seeds, so that a clock does not pass for an effect."""
    if not probe.seed:
        return "refused"
    try:
        first, *others, again = (probe.look({"seed": seed} | arguments) for seed in (0, 1, 2, 0))
    except Rejected:
        return "refused"
    if _content(first) != _content(again):
        return "random"
    steady = _features(first) & _features(again)
    return "none" if all(steady <= _features(other) for other in others) else "changes"


def echo_paths(opening: Opening, value: Any) -> set[str]:
    """The fields of an opening that hold exactly this value."""
    return {path for path, leaf in leaves(opening) if str(leaf) == str(value)}


def _repeat(probe: Probe, examples: list[Arguments], openings: list[list[Opening]], deep: bool) -> None:
    """Adds rounds of resets to `openings` until no difference is left, or chance no longer explains one."""
    # The second round runs backwards, which exposes a server that hands out its tasks in rotation.
    order = list(reversed(range(len(examples))))
    rng = random.Random(0)
    while _separates(openings) and len(openings[0]) < _rounds_needed(examples, openings):
        for position in order:
            openings[position].append(probe.look(examples[position], deep))
        rng.shuffle(order)


def _rounds_needed(examples: list[Arguments], openings: list[list[Opening]]) -> int:
    contents = [{_content(each) for each in group} for group in openings]
    is_steady = all(len(group) == 1 for group in contents)
    is_echoed = _is_echoed(examples, openings)
    is_distinct = is_steady and len(set().union(*contents)) == len(contents)
    if len(examples) > 2 and (is_echoed or is_distinct):
        return CLEAR_ROUNDS
    return STEADY_ROUNDS if is_steady or is_echoed else NOISY_ROUNDS


def _is_echoed(examples: list[Arguments], openings: list[list[Opening]]) -> bool:
    """Whether one field always reports the value that was sent."""
    for name in _varied_names(examples):
        pairs = zip(examples, openings, strict=True)
        if set.intersection(*(echo_paths(each, sent.get(name)) for sent, group in pairs for each in group)):
            return True
    return False


def _validates(probe: Probe, examples: list[Arguments], openings: list[list[Opening]]) -> bool:
    """Whether the server tells these ids from an unknown one: by refusing it, or by not repeating it."""
    known = examples[0]
    unknown = {name: UNKNOWN_NUMBER if type(known[name]) is int else UNKNOWN_ID for name in known}
    if len(set(map(str, known.values()))) != 1:
        return False  # A row of several values is not an id.
    try:
        seen = canonical(probe.look(unknown, deep="state" in openings[0][0]))
    except Rejected:
        return True
    finally:
        probe.refusal(known)  # A server may keep the last id as its default.
    return _separates(openings) and not any(str(value) in seen for value in unknown.values())


def _separates(openings: list[list[Opening]]) -> bool:
    features = [[_features(each) for each in group] for group in openings]
    always = [set.intersection(*group) for group in features]
    ever = [set.union(*group) for group in features]
    return any(always[one] - ever[other] for one, other in itertools.permutations(range(len(openings)), 2))


def _features(opening: Opening) -> set[Feature]:
    features = set()
    for path, value in leaves(opening):
        text = value if isinstance(value, str) else canonical(value)
        features.add((path, text))
        features.update((path, word) for word in WORD.findall(text[:MAX_TEXT_CHARS]))
        if isinstance(value, list):
            features.add((path, f"{len(value)} items"))
    return features


def _content(opening: Opening) -> int:
    """Equal for openings that differ only in what looks like an id or a clock."""

    def blank(word: re.Match[str]) -> str:
        return "" if len(word[0]) >= 4 and re.search(r"\d", word[0]) else word[0]

    kept = {}
    for path, value in leaves(opening):
        if isinstance(value, str):
            value = WORD.sub(blank, value[:MAX_TEXT_CHARS])
        if not (isinstance(value, int | float) and value > MIN_CLOCK):
            kept[path] = {path.rpartition(".")[2]: value}
    return Noise().fingerprint(kept)


def _varied_names(examples: list[Arguments]) -> list[str]:
    return [name for name in examples[0] if len({canonical(each.get(name)) for each in examples}) > 1]


def _varied_values(examples: list[Arguments]) -> set[str]:
    return {str(each[name]) for name in _varied_names(examples) for each in examples if name in each}


def _without(opening: Opening, values: set[str]) -> Opening:
    """The opening with every mention of a short value blanked, so that a mere echo is no difference."""
    short = [value for value in values if WORD.fullmatch(value)]
    if not short:
        return opening
    mention = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, short))})(?![\w-])")
    return {path: mention.sub("", str(value)) for path, value in leaves(opening)}
