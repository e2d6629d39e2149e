"""Words what envlab assumed about the tasks: where they came from, which are held out, and which are left unused."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.errors import EnvlabError
from envs.core.records import Task, canonical
from envs.core.spec import EnvSpec
from envs.core.tasks import Arguments, Tasks
from envs.sources.discovery.tasks.effects import Effect, SeedEffect
from envs.sources.discovery.tasks.selection import Selection
from envs.sources.errors import ResetRefused

MAX_NAMED_TASKS = 4
MAX_NAME_CHARS = 60
EFFECT_WORDS: dict[Effect, str] = {
    "changes": "confirmed: resets with different tasks differ",
    "validated": "confirmed: the server tells them from an unknown id",
    "echoed": "not confirmed: the server repeats any id, and nothing else changes",
    "unclear": "not confirmed: resets vary at random, and nothing in them follows the task",
    "none": "not confirmed: the resets that were tried opened alike",
    "refused": "not confirmed: the server refused some trial resets",
}
SEED_EFFECT_WORDS: dict[SeedEffect, str] = {
    "changes": "only the seeds differ",
    "none": "only the seeds differ, and the seeds that were tried opened alike",
    "random": "the seed does not fix the task, since two resets with one seed differed",
    "refused": "the server refuses a seed, so nothing is held out",
}


@dataclass
class Evidence:
    """What the search for a server's tasks saw."""

    found: Selection | None = None  # the server's listing that is used
    given: Selection | None = None  # the user's own tasks
    unconfirmed: list[Selection] = field(default_factory=list)
    borrowed_splits: list[str] = field(default_factory=list)  # evaluation splits that are trained on
    refusals: dict[str, EnvlabError] = field(default_factory=dict)  # by argument, the answer to an unknown id
    seed_effect: SeedEffect = "changes"


def server_assumptions(tasks: Tasks, spec: EnvSpec, evidence: Evidence) -> list[Assumption]:
    if spec.tasks:
        source = _source(tasks, "`env.tasks`", _how_selected(evidence.given))
    elif evidence.found:
        source = _source(tasks, evidence.found.listing.origin, _how_selected(evidence.found))
    else:
        source = _no_source(evidence)
    borrowed_splits = [] if spec.tasks else evidence.borrowed_splits
    assumptions = [source, _held_out(tasks, "the server", evidence.seed_effect, borrowed_splits)]

    unused = _offered_but_unused(tasks)
    if unused is None and not spec.tasks:
        unused = _listed_but_not_selectable(evidence)
    if unused:
        assumptions.append(unused)
    return assumptions


def bundled_assumptions(tasks: Tasks, spec: EnvSpec) -> list[Assumption]:
    if spec.tasks:
        origin = "`env.tasks`"
    elif spec.data:
        origin = "`env.data`"
    else:
        origin = "the environment's own list"
    arguments = _first_few([f"`{name}`" for name in tasks.train_rows[0]])
    how = f", selected by {arguments}" if arguments else ""
    if not spec.data:
        how += ", with content generated from the seed"
    assumptions = [_source(tasks, origin, how), _held_out(tasks, "the split of `env.data`", "changes", [])]
    if unused := _offered_but_unused(tasks):
        assumptions.append(unused)
    return assumptions


def _source(tasks: Tasks, origin: str, how: str) -> Assumption:
    rows = tasks.train_rows
    if tasks.held_out_from in ("listed", "quarter"):
        rows = [*rows, *tasks.test_rows]
    count = len(set(map(canonical, rows)))
    verb = "comes" if count == 1 else "come"
    return Assumption(
        kind="tasks",
        subject="env.tasks",
        detail=f"{_task_count(count)} {verb} from {origin}{how}.",
        undo="Choose others in `env.tasks`, or name the reset argument in `env.task_argument`.",
    )


def _how_selected(selection: Selection | None) -> str:
    if selection is None:
        return ""
    encoding = selection.encoding
    arguments = {"id": f"`{encoding.argument}`", "index": "`split` and `index`", "row": "their whole rows"}
    column = f", set to each one's `{encoding.column}`" if encoding.column else ""
    return f", selected by {arguments[encoding.form]}{column} ({EFFECT_WORDS[selection.effect]})"


def _no_source(evidence: Evidence) -> Assumption:
    detail = "No list of tasks was found that reset reads, so it is sent no task and the server chooses"
    undo = "If reset takes a task or a dataset, give its arguments in `env.tasks`, as ids or as objects."
    if evidence.refusals:
        argument, refusal = next(iter(evidence.refusals.items()))
        reason = f"({refusal.reason})" if isinstance(refusal, ResetRefused) else str(refusal).rstrip(".")
        detail += f"; reset does read `{argument}`, since it refused an unknown one {reason}"
        undo = f'Give `env.tasks` as objects such as [{{"{argument}": ...}}], with what else reset needs but the seed.'
    return Assumption(kind="tasks", subject="env.tasks", detail=f"{detail}.", undo=undo)


def _held_out(tasks: Tasks, marked_by: str, seed_effect: SeedEffect, borrowed_splits: list[str]) -> Assumption:
    if tasks.held_out_from == "seeds":
        detail = f"Training and evaluation use the same reset arguments: {SEED_EFFECT_WORDS[seed_effect]}"
    else:
        how = {
            "quarter": "about a quarter, chosen by content",
            "listed": f"as {marked_by} marks them",
            "given": "as you listed them",
        }[tasks.held_out_from]
        detail = f"{_task_count(len(tasks.test_rows))} held out, {how}, and {len(tasks.train_rows):,} trained on"
        in_both = set(map(canonical, tasks.train_rows)) & set(map(canonical, tasks.test_rows))
        if in_both:
            detail += f"; {len(in_both):,} in both, where only the seeds differ"
    if borrowed_splits:
        names = _first_few([f"`{name}`" for name in borrowed_splits])
        detail += f"; the server has no training split, so training draws on {names}"
    undo = "List the tasks in `env.tasks` and `env.eval_tasks`."
    return Assumption(kind="tasks", subject="env.eval_tasks", detail=f"{detail}.", undo=undo)


def _offered_but_unused(tasks: Tasks) -> Assumption | None:
    used = set(map(canonical, [*tasks.train_rows, *tasks.test_rows]))
    names = [_task_name(row) for row in tasks.offered if canonical(row) not in used]
    if not names:
        return None
    detail = f"{_task_count(len(names))} offered but neither trained on nor held out: {_first_few(names)}."
    return Assumption(kind="tasks", subject="unused tasks", detail=detail, undo="List those you want in `env.tasks`.")


def _listed_but_not_selectable(evidence: Evidence) -> Assumption | None:
    """The ids that were dropped from the listing in use, or else a whole listing that had no effect."""
    if evidence.found:
        listing = evidence.found.listing
        ids = list(evidence.found.dropped_ids)
    else:
        listings = [selection.listing for selection in evidence.unconfirmed if not selection.listing.is_guess]
        if not listings:
            return None
        listing = listings[0]
        ids = [_task_name(task.row) if task.id is None else task.id for task in listing.tasks]
    if not ids:
        return None
    left_out = f"{_task_count(len(ids))} from {listing.origin} left out"
    return Assumption(
        kind="tasks",
        subject="unused tasks",
        detail=f"{left_out}, since no reset was seen to select them: {_first_few(ids)}.",
        undo="List the ids in `env.tasks`, and name the reset argument in `env.task_argument`.",
    )


def _task_name(row: Arguments) -> str:
    return Task(row).name[:MAX_NAME_CHARS]


def _task_count(count: int) -> str:
    return "1 task" if count == 1 else f"{count:,} tasks"


def _first_few(items: Sequence[Any]) -> str:
    named = ", ".join(map(str, items[:MAX_NAMED_TASKS]))
    more = len(items) - MAX_NAMED_TASKS
    return f"{named} and {more:,} more" if more > 0 else named
