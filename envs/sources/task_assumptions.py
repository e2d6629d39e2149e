"""What envlab assumed about the tasks: where they came from, which are held out, and which are left unused."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.records import Task, canonical
from envs.core.spec import EnvSpec
from envs.core.tasks import Arguments, Tasks
from envs.sources.effects import Effect, SeedEffect
from envs.sources.selection import Selection

MAX_NAMED = 4
EFFECTS: dict[Effect, str] = {
    "changes": "confirmed: resets with different tasks differ",
    "validated": "confirmed: the server tells them from an unknown id",
    "echoed": "not confirmed: the server repeats any id, and nothing else changes",
    "unclear": "not confirmed: resets vary at random, and nothing in them follows the task",
    "none": "not confirmed: the resets that were tried opened alike",
    "refused": "not confirmed: the server refused some trial resets",
}
SEED_EFFECTS: dict[SeedEffect, str] = {
    "changes": "only the seeds differ",
    "none": "only the seeds differ, and the seeds that were tried opened alike",
    "random": "the seed does not fix the task, since two resets with one seed differed",
    "refused": "the server refuses a seed, so nothing is held out",
}
LIST_BOTH = "List the tasks in `env.tasks` and `env.eval_tasks`."
NAME_ARGUMENT = "List the ids in `env.tasks`, and name the reset argument in `env.task_argument`."


@dataclass
class Evidence:
    """What the search for a server's tasks saw."""

    found: Selection | None = None
    given: Selection | None = None
    unused: list[Selection] = field(default_factory=list)  # listings that were not confirmed
    borrowed_splits: list[str] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)  # by argument, the answer to an unknown id
    seed: SeedEffect = "changes"


def server_assumptions(tasks: Tasks, spec: EnvSpec, evidence: Evidence) -> list[Assumption]:
    if spec.tasks:
        source = _source(tasks, "`env.tasks`", _how(evidence.given))
    elif evidence.found:
        source = _source(tasks, evidence.found.listing.origin, _how(evidence.found))
    else:
        source = _no_source(evidence)
    borrowed = [] if spec.tasks else evidence.borrowed_splits
    held_out = _held_out(tasks, "the server", evidence.seed, borrowed)
    left_out = _untrained(tasks) or (None if spec.tasks else _selects_nothing(evidence))
    return [source, held_out, *([left_out] if left_out else [])]


def bundled_assumptions(tasks: Tasks, spec: EnvSpec) -> list[Assumption]:
    origin = "`env.tasks`" if spec.tasks else "`env.data`" if spec.data else "the environment's own list"
    names = _listed([f"`{name}`" for name in tasks.train_rows[0]])
    how = f", selected by {names}" if names else ""
    if not spec.data:
        how += ", with content generated from the seed"
    source = _source(tasks, origin, how)
    held_out = _held_out(tasks, "the split of `env.data`", "changes", [])
    untrained = _untrained(tasks)
    return [source, held_out, *([untrained] if untrained else [])]


def _source(tasks: Tasks, origin: str, how: str) -> Assumption:
    rows = tasks.train_rows if tasks.held_out_from == "seeds" else [*tasks.train_rows, *tasks.test_rows]
    if tasks.held_out_from == "given":
        rows = tasks.train_rows
    count = len(set(map(canonical, rows)))
    detail = f"{_count(count)} {'comes' if count == 1 else 'come'} from {origin}{how}."
    undo = "Choose others in `env.tasks`, or name the reset argument in `env.task_argument`."
    return Assumption(kind="tasks", subject="env.tasks", detail=detail, undo=undo)


def _how(selection: Selection | None) -> str:
    if selection is None:
        return ""
    naming = selection.naming
    names = {"id": f"`{naming.argument}`", "index": "`split` and `index`", "row": "their whole rows"}[naming.form]
    column = f", set to each one's `{naming.column}`" if naming.column else ""
    return f", selected by {names}{column} ({EFFECTS[selection.effect]})"


def _no_source(evidence: Evidence) -> Assumption:
    detail = "No list of tasks was found that reset reads, so it is sent no task and the server chooses"
    undo = "If reset takes a task or a dataset, give its arguments in `env.tasks`, as ids or as objects."
    if evidence.refusals:
        argument, refusal = next(iter(evidence.refusals.items()))
        reason = refusal.removeprefix("The server refused to reset ").rstrip(".")
        detail += f"; reset does read `{argument}`, since it refused an unknown one {reason}"
        undo = f'Give `env.tasks` as objects such as [{{"{argument}": ...}}], with what else reset needs but the seed.'
    return Assumption(kind="tasks", subject="env.tasks", detail=f"{detail}.", undo=undo)


def _held_out(tasks: Tasks, lister: str, seed: SeedEffect, borrowed_splits: list[str]) -> Assumption:
    held = _count(len(tasks.test_rows))
    trained = f"{len(tasks.train_rows):,} trained on"
    if tasks.held_out_from == "seeds":
        detail = f"Training and evaluation use the same reset arguments: {SEED_EFFECTS[seed]}"
    elif tasks.held_out_from == "quarter":
        detail = f"{held} held out, about a quarter, chosen by content, and {trained}"
    elif tasks.held_out_from == "listed":
        detail = f"{held} held out, as {lister} marks them, and {trained}"
    else:
        detail = f"{held} held out, as you listed them, and {trained}"
    if tasks.held_out_from != "seeds":
        shared = set(map(canonical, tasks.train_rows)) & set(map(canonical, tasks.test_rows))
        detail += f"; {len(shared):,} in both, where only the seeds differ" if shared else ""
    if borrowed_splits:
        names = _listed([f"`{name}`" for name in borrowed_splits])
        detail += f"; the server has no training split, so training draws on {names}"
    return Assumption(kind="tasks", subject="env.eval_tasks", detail=f"{detail}.", undo=LIST_BOTH)


def _untrained(tasks: Tasks) -> Assumption | None:
    used = set(map(canonical, [*tasks.train_rows, *tasks.test_rows]))
    unused = [row for row in tasks.offered if canonical(row) not in used]
    if not unused:
        return None
    detail = f"{_count(len(unused))} offered but neither trained on nor held out: {_listed(list(map(_name, unused)))}."
    return Assumption(kind="tasks", subject="unused tasks", detail=detail, undo="List those you want in `env.tasks`.")


def _selects_nothing(evidence: Evidence) -> Assumption | None:
    if evidence.found:
        ids: Sequence[Any] = evidence.found.dropped
        origin = evidence.found.listing.origin
    else:
        listing = next((each.listing for each in evidence.unused if not each.listing.is_guess), None)
        ids = [_name(task.row) if task.id is None else task.id for task in listing.tasks] if listing else []
        origin = listing.origin if listing else ""
    if not ids:
        return None
    detail = f"{_count(len(ids))} from {origin} left out, since no reset was seen to select them: {_listed(ids)}."
    return Assumption(kind="tasks", subject="unused tasks", detail=detail, undo=NAME_ARGUMENT)


def _name(row: Arguments) -> str:
    return Task(row).name[:60]


def _count(count: int) -> str:
    return "1 task" if count == 1 else f"{count:,} tasks"


def _listed(items: Sequence[Any]) -> str:
    named = ", ".join(map(str, items[:MAX_NAMED]))
    return f"{named} and {len(items) - MAX_NAMED:,} more" if len(items) > MAX_NAMED else named
