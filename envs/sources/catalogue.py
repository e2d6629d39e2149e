"""Finds a server's tasks: goes through the places that may list them, until real resets confirm one."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import Lost, Rejected
from envs.core.observation import leaves
from envs.core.records import Reply, canonical
from envs.core.spec import EnvSpec
from envs.core.tasks import Arguments, Catalogue, Tasks
from envs.sources import listings
from envs.sources.documents import SESSION_KEYS, Documents
from envs.sources.effects import UNKNOWN_ID, measure_seed
from envs.sources.listings import TASK_WORD, FoundTask, Listing, ListingFailed
from envs.sources.probe import Probe
from envs.sources.selection import Selection, Selector
from envs.sources.splits import catalogue_of
from envs.sources.task_assumptions import Evidence, server_assumptions

MAX_SKIPPED_RESETS = 5
LISTING_TOOLS = ("list_tasks", "get_tasks", "list_scenarios")


@dataclass(frozen=True)
class FoundTasks:
    tasks: Tasks
    first: Reply
    assumptions: list[Assumption]


class TaskSearch:
    def __init__(
        self, probe: Probe, documents: Documents, manifest: Callable[[], dict[str, Any]], spec: EnvSpec
    ) -> None:
        """Resets once. `opening` is None if the server refuses, as one does that needs to be told a task."""
        self.probe = probe
        self.documents = documents
        self.manifest = manifest
        self.spec = spec
        self.opening = self._open()
        self.tool_names: list[str] = []
        self.evidence = Evidence()
        # What the server shows when it is told no task.
        self.defaults = {} if self.opening is None else {"reset": self.opening.raw}

    def run(self) -> FoundTasks:
        """Leaves the probe's session at the start of an episode."""
        if self.opening is not None and not self.spec.tasks:
            self.defaults["state"] = self.probe.state() or {}
        refusals = []
        # A server that refused the opening may yet take a seed, once it is told a task.
        seeds: list[Arguments] = [{"seed": 0}, {}] if self.probe.seed else [{}]
        for seed in seeds:
            self.probe.seed = seed
            try:
                return self._find()
            except Rejected as error:
                refusals.append(error)
        raise Rejected(f"{refusals[0]} Check `env.tasks` and `env.task_argument`.")

    def _open(self) -> Reply | None:
        row = self.spec.tasks[0] if self.spec.tasks else {}
        if not isinstance(row, dict):
            row = {self.spec.task_argument: row} if self.spec.task_argument else {}
        for seed in ({"seed": 0}, {}):
            with contextlib.suppress(Rejected):
                opening = self.probe.reset(seed | row)
                self.probe.seed = seed
                return opening
        return None

    def _find(self) -> FoundTasks:
        self.evidence = Evidence()
        selector = self._selector()
        found = self._search(selector)
        self.evidence.found = found
        catalogue = Catalogue()
        if found:
            catalogue, self.evidence.borrowed_splits = catalogue_of(found)
        given = self._select_given(selector, found)
        self.evidence.given = given
        if given and given.naming.form == "id":
            catalogue = replace(catalogue, argument=given.naming.argument)
        tasks = Tasks(catalogue, self.spec, takes_seed=bool(self.probe.seed))
        if tasks.train_rows == [{}] and self.evidence.unused:
            self._restore_default(selector.names())
        if tasks.held_out_from == "seeds":
            self.evidence.seed = measure_seed(self.probe, tasks.train_rows[0])
        replies = (self.probe.reset(tasks.training("probe", index).reset) for index in range(MAX_SKIPPED_RESETS))
        first = next((reply for reply in replies if not reply.done), Reply({}, done=True))
        return FoundTasks(tasks, first, server_assumptions(tasks, self.spec, self.evidence))

    def _selector(self) -> Selector:
        declared = [name for name in self.documents.reset_arguments() if name not in ("seed", *SESSION_KEYS)]
        reported = [name for name in self._default_values() if TASK_WORD.search(name)]
        return Selector(self.probe, declared, reported, self.spec.task_argument)

    def _default_values(self) -> Arguments:
        """The one-word and whole-number fields of the first reset, by name. One may be the default task's id."""
        fields = {path.rpartition(".")[2]: value for path, value in leaves(self.defaults)}
        return {
            name: value for name, value in fields.items() if type(value) in (str, int) and len(str(value).split()) == 1
        }

    def _search(self, selector: Selector) -> Selection | None:
        """The first listing that is confirmed, else the first that the server or the user vouches for."""
        unconfirmed = []
        seen = set()
        try:
            for listing in self._listings(selector):
                key = canonical([task.id for task in listing.tasks[:100]]), listing.arguments, bool(listing.api)
                if not listing.tasks or key in seen:
                    continue
                seen.add(key)
                selection = selector.select(listing)
                if selection.is_confirmed:
                    return selection
                unconfirmed.append(selection)
        except ListingFailed:
            if not self.spec.tasks:
                raise
        self.evidence.unused = unconfirmed
        return next((each for each in unconfirmed if self._is_vouched_for(each, selector)), None)

    def _is_vouched_for(self, selection: Selection, selector: Selector) -> bool:
        """Whether to use tasks whose effect was not seen. It may be hidden, or lost among random openings."""
        if selection.effect == "refused":
            return False
        if self.spec.task_argument:
            return True
        is_declared = selection.naming.form == "index" or selection.naming.argument in selector.declared
        return selection.listing.is_stated and (is_declared or selection.effect != "none")

    def _listings(self, selector: Selector) -> Iterator[Listing]:
        """The most reliable first. Each is read only if those before it came to nothing."""
        yield from listings.stated_listings(self.documents)
        if self.spec.tasks:
            return
        yield from listings.manifest_listings(self.manifest())
        yield from listings.reply_listings(self.defaults.get("reset", {}), "the first observation")
        yield from listings.reply_listings(self.documents.server.document("/") or {}, "the server's front page")
        yield from self._tool_listings()
        yield from listings.schema_listings(self.documents)
        yield from self._refusal_listings(selector.names())
        yield from listings.level_listings(self.defaults)

    def _tool_listings(self) -> Iterator[Listing]:
        for name in LISTING_TOOLS:
            if name not in self.tool_names:
                continue
            try:
                self.probe.look({})
                result = self.probe.session.step({"tool_name": name, "arguments": {}}).observation
            except (Lost, Rejected):
                continue
            listed = result.get("result", result)
            with contextlib.suppress(ValueError):
                listed = json.loads(listed) if isinstance(listed, str) else listed
            yield Listing(f"the tool `{name}`", listings.read_tasks(listed))

    def _refusal_listings(self, names: list[str]) -> Iterator[Listing]:
        """Sends an unknown id under every name at once, and then singly if that is refused."""
        if self.probe.refusal(dict.fromkeys(names, UNKNOWN_ID)) is None:
            return
        self._restore_default(names)
        for name in names:
            refusal = self.probe.refusal({name: UNKNOWN_ID})
            if refusal is None:
                continue
            self._restore_default(names)
            self.evidence.refusals[name] = str(refusal)
            yield listings.refusal_listing(refusal, name, UNKNOWN_ID)
        if len(self.evidence.refusals) == len(names) > 1:
            self.evidence.refusals.clear()  # It refuses whatever it does not know, which points to no argument.

    def _restore_default(self, names: list[str]) -> None:
        """A server may keep a refused id as its default, and fail from then on. Gives it back the one it had."""
        if self.opening is None or self.probe.refusal({}) is None:
            return
        for name, value in self._default_values().items():
            if name in names:
                self.probe.refusal({name: value})

    def _select_given(self, selector: Selector, found: Selection | None) -> Selection | None:
        """Finds the argument for the user's ids, or tests the user's rows as they are."""
        entries = [*self.spec.tasks, *self.spec.eval_tasks]
        ids = [entry for entry in entries if not isinstance(entry, dict)]
        if not ids:
            rows = [FoundTask(row) for row in self.spec.tasks if isinstance(row, dict) and row]
            return selector.test_rows(Listing("`env.tasks`", rows)) if len(rows) > 1 else None
        if found and found.is_confirmed and found.naming.form == "id":
            return found
        return selector.select_given(Listing("`env.tasks`", [FoundTask({"id": each}) for each in ids]))
