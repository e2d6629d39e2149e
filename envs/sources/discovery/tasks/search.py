"""Finds a server's tasks: goes through the places that may list them, until real resets confirm one."""

import contextlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import Lost, Rejected
from envs.core.observation import leaves
from envs.core.records import Reply, canonical
from envs.core.spec import EnvSpec
from envs.core.tasks import Arguments, Catalogue, Tasks
from envs.sources.discovery.argument_names import SESSION_KEYS, TASK_WORD
from envs.sources.discovery.documents import ServerDocuments
from envs.sources.discovery.reset_probe import ResetProbe, TaskView
from envs.sources.discovery.tasks import places
from envs.sources.discovery.tasks.assumptions import Evidence, server_assumptions
from envs.sources.discovery.tasks.effects import UNKNOWN_ID, measure_seed_effect
from envs.sources.discovery.tasks.listings import ListedTask, Listing, read_tasks, tasks_of_ids
from envs.sources.discovery.tasks.selection import Selection, Selector
from envs.sources.discovery.tasks.splits import catalogue_of
from envs.sources.errors import ListingFailed, ServerSaid

LISTING_TOOLS = ("list_tasks", "get_tasks", "list_scenarios")
MAX_TASKS_DONE_AT_RESET = 5
MAX_IDS_COMPARED = 100  # two listings that agree this far are taken for the same


@dataclass(frozen=True)
class FoundTasks:
    tasks: Tasks
    first_reply: Reply  # to the reset of a training task
    assumptions: list[Assumption]


class TaskSearch:
    """Call `reset_first`, and then `run`. In between, the caller can give the probe its fixed action."""

    def __init__(self, probe: ResetProbe, documents: ServerDocuments, spec: EnvSpec) -> None:
        self.probe = probe
        self.documents = documents
        self.spec = spec
        self.default_view: TaskView = {}  # what the first reset showed; empty if it was refused
        self.evidence = Evidence()

    def reset_first(self) -> bool:
        """Resets with a seed, or else without. False if both are refused, as by a server that must be told a task."""
        arguments = self._first_given_task()
        for seed in ({"seed": 0}, {}):
            try:
                reply = self.probe.reset(seed | arguments)
            except Rejected:
                continue
            self.probe.seed = seed
            self.default_view = {"reset": reply.raw}
            return True
        return False

    def run(self, tool_names: Collection[str] = ()) -> FoundTasks:
        """Finds the tasks, and leaves the probe's session at the start of an episode."""
        if self.default_view and not self.spec.tasks:
            self.default_view["state"] = self.probe.state() or {}
        # A server that refused the first reset may yet take a seed, once it is told a task.
        seeds: list[Arguments] = [{"seed": 0}, {}] if self.probe.seed else [{}]
        refusals = []
        for seed in seeds:
            self.probe.seed = seed
            try:
                return self._find_tasks(tool_names)
            except Rejected as error:
                refusals.append(error)
        raise Rejected(f"{refusals[0]} Check `env.tasks` and `env.task_argument`.")

    def _first_given_task(self) -> Arguments:
        """The user's first task as reset arguments, or none if the argument's name is still to be found."""
        if not self.spec.tasks:
            return {}
        task = self.spec.tasks[0]
        if isinstance(task, dict):
            return task
        return {self.spec.task_argument: task} if self.spec.task_argument else {}

    def _find_tasks(self, tool_names: Collection[str]) -> FoundTasks:
        evidence = self.evidence = Evidence()
        selector = self._selector()
        evidence.found = self._select_listing(selector, tool_names)
        catalogue = Catalogue()
        if evidence.found:
            catalogue, evidence.borrowed_splits = catalogue_of(evidence.found)
        evidence.given = self._select_given(selector, evidence.found)
        if evidence.given and evidence.given.encoding.form == "id":
            catalogue = replace(catalogue, argument=evidence.given.encoding.argument)

        tasks = Tasks(catalogue, self.spec, takes_seed=bool(self.probe.seed))
        if tasks.train_rows == [{}] and evidence.unconfirmed:
            self._restore_default(selector.argument_names())
        if tasks.held_out_from == "seeds":
            evidence.seed_effect = measure_seed_effect(self.probe, tasks.train_rows[0])
        return FoundTasks(tasks, self._start_episode(tasks), server_assumptions(tasks, self.spec, evidence))

    def _start_episode(self, tasks: Tasks) -> Reply:
        """Resets on the first training task that is not over at once."""
        for index in range(MAX_TASKS_DONE_AT_RESET):
            reply = self.probe.reset(tasks.training("probe", index).reset)
            if not reply.done:
                return reply
        return Reply({}, done=True)

    def _selector(self) -> Selector:
        declared = [name for name in self.documents.openapi.reset_arguments() if name not in ("seed", *SESSION_KEYS)]
        reported = [name for name in self._default_values() if TASK_WORD.search(name)]
        return Selector(self.probe, declared, reported, forced=self.spec.task_argument)

    def _default_values(self) -> dict[str, Any]:
        """The one-word and whole-number fields of the first reset, by name. One may be the default task's id."""
        fields = {path.rpartition(".")[2]: value for path, value in leaves(self.default_view)}
        return {name: value for name, value in fields.items() if _may_be_id(value)}

    def _select_listing(self, selector: Selector, tool_names: Collection[str]) -> Selection | None:
        """The first listing that is confirmed, else the first that the server or the user vouches for."""
        unconfirmed = []
        seen = set()
        try:
            for listing in self._listings(selector, tool_names):
                ids = canonical([task.id for task in listing.tasks[:MAX_IDS_COMPARED]])
                key = (ids, listing.suggested_arguments, listing.api is not None)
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
        self.evidence.unconfirmed = unconfirmed
        return next((selection for selection in unconfirmed if self._is_vouched_for(selection, selector)), None)

    def _is_vouched_for(self, selection: Selection, selector: Selector) -> bool:
        """Whether to use tasks whose effect was not seen. It may be hidden, or lost in random observations."""
        if selection.effect == "refused":
            return False
        if self.spec.task_argument:
            return True
        is_declared = selection.encoding.form == "index" or selection.encoding.argument in selector.declared
        return selection.listing.is_stated and (is_declared or selection.effect != "none")

    def _listings(self, selector: Selector, tool_names: Collection[str]) -> Iterator[Listing]:
        """The most reliable first. Each is read only if those before it came to nothing."""
        yield from places.stated_listings(self.documents)
        if self.spec.tasks:
            return
        yield from places.manifest_listings(self.documents.read_manifest())
        yield from places.reply_listings(self.default_view.get("reset", {}), "the first observation")
        yield from places.reply_listings(self.documents.client.fetch_optional("/") or {}, "the server's front page")
        yield from self._tool_listings(tool_names)
        yield from places.schema_listings(self.documents)
        yield from self._refusal_listings(selector.argument_names())
        yield from places.level_listings(self.default_view)

    def _tool_listings(self, tool_names: Collection[str]) -> Iterator[Listing]:
        """Calls the MCP tools whose names say that they list tasks."""
        for name in LISTING_TOOLS:
            if name not in tool_names:
                continue
            try:
                self.probe.view({})
                observation = self.probe.session.step({"tool_name": name, "arguments": {}}).observation
            except (Lost, Rejected):
                continue
            listed = observation.get("result", observation)
            if isinstance(listed, str):
                with contextlib.suppress(ValueError):
                    listed = json.loads(listed)
            yield Listing(f"the tool `{name}`", read_tasks(listed))

    def _refusal_listings(self, names: list[str]) -> Iterator[Listing]:
        """Sends an unknown id under every name at once, and then singly if that is refused."""
        if self.probe.try_reset(dict.fromkeys(names, UNKNOWN_ID)) is None:
            return
        self._restore_default(names)
        for name in names:
            refusal = self.probe.try_reset({name: UNKNOWN_ID})
            if refusal is None:
                continue
            self._restore_default(names)
            self.evidence.refusals[name] = refusal
            if isinstance(refusal, ServerSaid):
                yield places.refusal_listing(refusal, name, UNKNOWN_ID)
        if len(names) > 1 and len(self.evidence.refusals) == len(names):
            self.evidence.refusals.clear()  # It refuses whatever it does not know, which points to no argument.

    def _restore_default(self, names: list[str]) -> None:
        """Gives the server its default task back, if it has kept a refused id in its place and now always fails."""
        if not self.default_view or self.probe.try_reset({}) is None:
            return
        for name, value in self._default_values().items():
            if name in names:
                self.probe.try_reset({name: value})

    def _select_given(self, selector: Selector, found: Selection | None) -> Selection | None:
        """Finds the argument for the user's ids, or tests the user's rows as they are."""
        ids = [task for task in (*self.spec.tasks, *self.spec.eval_tasks) if not isinstance(task, dict)]
        if ids:
            if found and found.is_confirmed and found.encoding.form == "id":
                return found
            return selector.select_given_ids(Listing("`env.tasks`", tasks_of_ids(ids)))
        rows = [ListedTask(row) for row in self.spec.tasks if isinstance(row, dict) and row]
        if len(rows) > 1:
            return selector.measure_given_rows(Listing("`env.tasks`", rows))
        return None


def _may_be_id(value: Any) -> bool:
    return type(value) in (str, int) and len(str(value).split()) == 1
