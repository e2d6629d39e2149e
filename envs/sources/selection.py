"""Finds the reset arguments that select the tasks of one listing."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from envs.core.errors import Rejected
from envs.core.records import canonical
from envs.core.tasks import Arguments
from envs.sources.documents import ID_ARGUMENTS, TASK_ARGUMENTS
from envs.sources.effects import CONFIRMED, Effect, echo_paths, measure
from envs.sources.listings import ID_KEYS, FoundTask, Listing, with_rows
from envs.sources.probe import Probe

EXAMPLES = 3
MAX_VERIFIED_IDS = 16


@dataclass(frozen=True)
class Naming:
    """One way to turn a listed task into reset arguments."""

    form: Literal["id", "index", "row"]
    argument: str = "task_id"
    column: str | None = None  # the row's key that holds the id, if it is not the usual one
    as_integer: bool = False

    def value(self, task: FoundTask) -> Any:
        value: Any = task.row.get(self.column) if self.column else task.id
        return int(value) if self.as_integer else value

    def arguments(self, task: FoundTask) -> Arguments:
        if self.form == "index":
            return {"split": task.split, "index": task.index}
        return task.row if self.form == "row" else {self.argument: self.value(task)}


@dataclass(frozen=True)
class Selection:
    listing: Listing
    naming: Naming
    effect: Effect
    dropped: tuple[Any, ...] = ()  # listed ids that turned out to select nothing

    @property
    def is_confirmed(self) -> bool:
        return self.effect in CONFIRMED


class Selector:
    """`declared` are the reset arguments in the server's API. With `forced`, no other name is tried."""

    def __init__(self, probe: Probe, declared: list[str], reported: list[str], forced: str | None) -> None:
        self.probe = probe
        self.declared = sorted(declared, key=lambda name: name not in TASK_ARGUMENTS)
        self.reported = reported
        self.forced = forced

    def names(self, listing: Listing | None = None) -> list[str]:
        """The arguments that may take an id, the likeliest first."""
        if self.forced:
            return [self.forced]
        suggested = listing.arguments if listing else ()
        in_rows = [key for key in listing.tasks[0].row if key in TASK_ARGUMENTS] if listing else []
        known = [name for name in suggested if name in self.declared]
        # An argument such as `level` may seed a generator with any text, which would confirm any guess.
        usual = ID_ARGUMENTS if listing and listing.is_guess else TASK_ARGUMENTS
        return list(dict.fromkeys([*known, *self.declared, *suggested, *in_rows, *usual, *self.reported]))

    def select(self, listing: Listing) -> Selection:
        """The first naming with a confirmed effect, else the likeliest one that the server accepts."""
        select = self._select_by_api if listing.api else self._select_by_rows
        found = select(listing, False)
        if not found.is_confirmed and found.effect != "refused":
            found = select(listing, True)
        return self._verified(found) if found.is_confirmed and not listing.is_stated else found

    def select_given(self, listing: Listing) -> Selection:
        """The argument for the user's own ids, which are sent as they were typed."""
        found = self._select_argument(listing, Naming("id"), deep=False)
        return found if found.is_confirmed else self._select_argument(listing, Naming("id"), deep=True)

    def test_rows(self, listing: Listing) -> Selection:
        """The effect of the user's own reset arguments."""
        found = self._try(listing, Naming("row"), deep=False)
        return found if found.is_confirmed else self._try(listing, Naming("row"), deep=True)

    def _select_by_api(self, listing: Listing, deep: bool) -> Selection:
        """The API's own convention needs no rows, so they are fetched only for a server that does not follow it."""
        by_index = self._try(listing, Naming("index"), deep)
        if (by_index.is_confirmed or by_index.effect == "echoed") and not self.forced:
            return by_index
        sample = with_rows(listing, EXAMPLES)
        if not sample.tasks:
            return by_index
        by_rows = self._select_by_rows(sample, deep)
        is_better = by_rows.is_confirmed or by_index.effect == "refused"
        if self.forced and by_rows.naming.form == "id":
            is_better = True
        return replace(by_rows, listing=with_rows(listing)) if is_better else by_index

    def _select_by_rows(self, listing: Listing, deep: bool) -> Selection:
        tried = []
        for naming in _id_forms(listing.tasks):
            tried.append(self._select_argument(listing, naming, deep))
            if tried[-1].is_confirmed:
                return tried[-1]
        has_more_than_ids = set(listing.tasks[0].row) != {"id"}
        if not tried or (listing.is_stated and has_more_than_ids and not self.forced):
            tried.append(self._try(listing, Naming("row"), deep))
        return _likeliest(tried)

    def _select_argument(self, listing: Listing, naming: Naming, deep: bool) -> Selection:
        first, *others = self.names(listing)
        tried = [self._try(listing, replace(naming, argument=first), deep)]
        if tried[0].is_confirmed or not others:
            return tried[0]
        # One test with every other name at once spares a test for each, where the server reads none of them.
        ids = [naming.value(task) for task in _examples(listing.tasks, naming)]
        together = self._measure([dict.fromkeys(others, each) for each in ids], deep)
        if together in ("none", "unclear") and tried[0].effect != "refused":
            return tried[0]
        for name in others:
            tried.append(self._try(listing, replace(naming, argument=name), deep))
            if tried[-1].is_confirmed:
                break
        best = _likeliest(tried)
        refused = [each for each in tried if each.effect == "refused" and each.naming.argument in TASK_ARGUMENTS]
        if best.effect == "none" and 0 < len(refused) < len(tried) / 2:
            # The server ignores most names, so the one that it objects to is the argument, and an id is wrong.
            return refused[0]
        return best

    def _try(self, listing: Listing, naming: Naming, deep: bool) -> Selection:
        examples = [naming.arguments(task) for task in _examples(listing.tasks, naming)]
        return Selection(listing, naming, self._measure(examples, deep))

    def _measure(self, examples: list[Arguments], deep: bool) -> Effect:
        """A lone task is compared with the server's default. If it has none, accepting the task is the proof."""
        if len(examples) > 1:
            return measure(self.probe, examples, deep)
        effect = measure(self.probe, [*examples, {}], deep)
        if effect == "refused" and self.probe.refusal(examples[0]) is None:
            return "validated"
        return effect

    def _verified(self, selection: Selection) -> Selection:
        """Tries each id of a short list. One is dropped if it is refused, or the server reports another task."""
        naming = selection.naming
        tasks = selection.listing.tasks
        if naming.form != "id" or len(tasks) > MAX_VERIFIED_IDS:
            return selection
        echoes = {}
        for value in dict.fromkeys(map(naming.value, tasks)):
            try:
                echoes[value] = echo_paths(self.probe.look({naming.argument: value}, deep=True), value)
            except Rejected:
                continue
        echoed = [value for value, paths in echoes.items() if paths]
        reports_id = len(echoed) > 1 and set.intersection(*(echoes[value] for value in echoed))
        good = echoed if reports_id else list(echoes)
        kept = [task for task in tasks if naming.value(task) in good] or tasks
        dropped = tuple(naming.value(task) for task in tasks if task not in kept)
        return replace(selection, listing=replace(selection.listing, tasks=kept), dropped=dropped)


def _id_forms(tasks: list[FoundTask]) -> list[Naming]:
    """The values that may be the ids: the usual key, then a row's other names, each also as a whole number."""
    columns = [key for key in ID_KEYS if key in tasks[0].row]
    forms = []
    seen = []
    for column in (None, *columns):
        naming = Naming("id", column=column)
        values = [naming.value(task) for task in tasks]
        if values in seen or not all(isinstance(value, str | int) for value in values):
            continue
        if column and len(set(values)) == 1:
            continue
        seen.append(values)
        forms.append(naming)
        if all(isinstance(value, str) and value.isdecimal() for value in values):
            forms.append(replace(naming, as_integer=True))
    return forms


def _examples(tasks: list[FoundTask], naming: Naming) -> list[FoundTask]:
    """Distinct tasks from the start, the middle and the end, since neighbours often open alike."""
    spread = [tasks[0], tasks[len(tasks) // 2], tasks[-1], *tasks[:MAX_VERIFIED_IDS]]
    distinct = {canonical(naming.arguments(task)): task for task in spread}
    return list(distinct.values())[:EXAMPLES]


def _likeliest(tried: list[Selection]) -> Selection:
    def rank(selection: Selection) -> tuple[bool, bool, bool]:
        return selection.is_confirmed, selection.effect == "echoed", selection.effect != "refused"

    return max(tried, key=rank)
