"""Finds the reset arguments that select the tasks of one listing.

Each search first compares resets alone. If that confirms nothing, it is repeated `with_step`, which also compares
the state and the reply to one action.
"""

from dataclasses import dataclass, replace
from typing import Any

from envs.core.errors import Rejected
from envs.core.records import canonical
from envs.core.tasks import Arguments
from envs.sources.discovery.argument_names import ID_ARGUMENTS, TASK_ARGUMENTS
from envs.sources.discovery.reset_probe import ResetProbe
from envs.sources.discovery.tasks.effects import CONFIRMED_EFFECTS, Effect, measure_effect
from envs.sources.discovery.tasks.encodings import TaskEncoding, id_encodings
from envs.sources.discovery.tasks.listings import ListedTask, Listing, with_rows
from envs.sources.discovery.tasks.views import paths_holding

MAX_EXAMPLES = 3
MAX_VERIFIED_IDS = 16


@dataclass(frozen=True)
class Selection:
    """What happened when a listing's tasks were sent to reset in one encoding."""

    listing: Listing
    encoding: TaskEncoding
    effect: Effect
    dropped_ids: tuple[Any, ...] = ()  # listed ids that turned out to select nothing

    @property
    def is_confirmed(self) -> bool:
        return self.effect in CONFIRMED_EFFECTS


class Selector:
    """Tries encodings of a listing on the server."""

    def __init__(self, probe: ResetProbe, declared: list[str], reported: list[str], forced: str | None) -> None:
        self.probe = probe
        # The reset arguments in the server's API, the usual names first.
        self.declared = sorted(declared, key=lambda name: name not in TASK_ARGUMENTS)
        self.reported = reported  # fields of the first reply whose names speak of tasks
        self.forced = forced  # `env.task_argument`; if it is set, no other name is tried

    def argument_names(self, listing: Listing | None = None) -> list[str]:
        """The arguments that may take an id, the likeliest first."""
        if self.forced:
            return [self.forced]
        if listing is None:
            return list(dict.fromkeys([*self.declared, *TASK_ARGUMENTS, *self.reported]))
        suggested = listing.suggested_arguments
        suggested_and_declared = [name for name in suggested if name in self.declared]
        columns = [key for key in listing.tasks[0].row if key in TASK_ARGUMENTS]
        # An argument such as `level` may seed a generator with any text, which would confirm any guess.
        usual = ID_ARGUMENTS if listing.is_guess else TASK_ARGUMENTS
        names = [*suggested_and_declared, *self.declared, *suggested, *columns, *usual, *self.reported]
        return list(dict.fromkeys(names))

    def select(self, listing: Listing) -> Selection:
        """The first encoding with a confirmed effect, else the likeliest one that the server accepts."""
        search = self._select_from_api if listing.api else self._select_from_rows
        selection = search(listing, with_step=False)
        if not selection.is_confirmed and selection.effect != "refused":
            selection = search(listing, with_step=True)
        if selection.is_confirmed and not listing.is_stated:
            return self._without_bad_ids(selection)
        return selection

    def select_given_ids(self, listing: Listing) -> Selection:
        """Finds the argument for the user's own ids, which are sent as they were typed."""
        selection = self._select_argument(listing, TaskEncoding("id"), with_step=False)
        if selection.is_confirmed:
            return selection
        return self._select_argument(listing, TaskEncoding("id"), with_step=True)

    def measure_given_rows(self, listing: Listing) -> Selection:
        """Measures the effect of the user's own reset arguments."""
        selection = self._try(listing, TaskEncoding("row"), with_step=False)
        if selection.is_confirmed:
            return selection
        return self._try(listing, TaskEncoding("row"), with_step=True)

    def _select_from_api(self, listing: Listing, with_step: bool) -> Selection:
        """The API's own convention needs no rows, so they are fetched only for a server that does not follow it."""
        by_index = self._try(listing, TaskEncoding("index"), with_step)
        if (by_index.is_confirmed or by_index.effect == "echoed") and not self.forced:
            return by_index
        sample = with_rows(listing, MAX_EXAMPLES)
        if not sample.tasks:
            return by_index
        by_rows = self._select_from_rows(sample, with_step)
        uses_forced_argument = self.forced and by_rows.encoding.form == "id"
        if by_rows.is_confirmed or by_index.effect == "refused" or uses_forced_argument:
            return replace(by_rows, listing=with_rows(listing))
        return by_index

    def _select_from_rows(self, listing: Listing, with_step: bool) -> Selection:
        """Tries each column as the id, and then whole rows."""
        tried = []
        for encoding in id_encodings(listing.tasks):
            selection = self._select_argument(listing, encoding, with_step)
            if selection.is_confirmed:
                return selection
            tried.append(selection)
        has_more_than_ids = set(listing.tasks[0].row) != {"id"}
        if not tried or (listing.is_stated and has_more_than_ids and not self.forced):
            tried.append(self._try(listing, TaskEncoding("row"), with_step))
        return _likeliest(tried)

    def _select_argument(self, listing: Listing, encoding: TaskEncoding, with_step: bool) -> Selection:
        """Tries the ids under each name that the argument may have."""
        first_name, *other_names = self.argument_names(listing)
        first = self._try(listing, replace(encoding, argument=first_name), with_step)
        if first.is_confirmed or not other_names:
            return first

        # One test with every other name at once spares a test for each, where the server reads none of them.
        ids = [encoding.id_of(task) for task in _examples(listing.tasks, encoding)]
        joint_effect = self._measure([dict.fromkeys(other_names, task_id) for task_id in ids], with_step)
        if joint_effect in ("none", "unclear") and first.effect != "refused":
            return first

        tried = [first]
        for name in other_names:
            selection = self._try(listing, replace(encoding, argument=name), with_step)
            if selection.is_confirmed:
                return selection
            tried.append(selection)
        best = _likeliest(tried)
        refused = [each for each in tried if each.effect == "refused" and each.encoding.argument in TASK_ARGUMENTS]
        if best.effect == "none" and 0 < len(refused) < len(tried) / 2:
            # The server ignores most names, so the one that it objects to is the argument, and an id is wrong.
            return refused[0]
        return best

    def _try(self, listing: Listing, encoding: TaskEncoding, with_step: bool) -> Selection:
        examples = [encoding.arguments(task) for task in _examples(listing.tasks, encoding)]
        return Selection(listing, encoding, self._measure(examples, with_step))

    def _measure(self, examples: list[Arguments], with_step: bool) -> Effect:
        """A lone task is compared with the server's default. If it has none, accepting the task is the proof."""
        if len(examples) > 1:
            return measure_effect(self.probe, examples, with_step)
        effect = measure_effect(self.probe, [*examples, {}], with_step)
        if effect == "refused" and self.probe.try_reset(examples[0]) is None:
            return "validated"
        return effect

    def _without_bad_ids(self, selection: Selection) -> Selection:
        """Tries each id of a short list. One is dropped if it is refused, or the server reports another task."""
        encoding = selection.encoding
        tasks = selection.listing.tasks
        if encoding.form != "id" or len(tasks) > MAX_VERIFIED_IDS:
            return selection
        echo_paths = {}  # for each accepted id, the fields that repeat it
        for task_id in dict.fromkeys(map(encoding.id_of, tasks)):
            try:
                view = self.probe.view({encoding.argument: task_id}, with_step=True)
            except Rejected:
                continue
            echo_paths[task_id] = paths_holding(view, task_id)

        echoed = {task_id: paths for task_id, paths in echo_paths.items() if paths}
        reports_its_task = len(echoed) > 1 and set.intersection(*echoed.values())
        good_ids = echoed if reports_its_task else echo_paths
        kept = [task for task in tasks if encoding.id_of(task) in good_ids] or tasks
        dropped_ids = tuple(encoding.id_of(task) for task in tasks if task not in kept)
        return replace(selection, listing=replace(selection.listing, tasks=kept), dropped_ids=dropped_ids)


def _examples(tasks: list[ListedTask], encoding: TaskEncoding) -> list[ListedTask]:
    """Distinct tasks from the start, the middle and the end, since neighbours often start alike."""
    spread = [tasks[0], tasks[len(tasks) // 2], tasks[-1], *tasks[:MAX_VERIFIED_IDS]]
    distinct = {canonical(encoding.arguments(task)): task for task in spread}
    return list(distinct.values())[:MAX_EXAMPLES]


def _likeliest(tried: list[Selection]) -> Selection:
    """The first that is confirmed, else the first that is echoed, else the first that is not refused."""

    def rank(selection: Selection) -> tuple[bool, bool, bool]:
        return selection.is_confirmed, selection.effect == "echoed", selection.effect != "refused"

    return max(tried, key=rank)
