"""Finds the runs that belong on one environment's leaderboard, and the tasks that they are ranked on.

One run is the anchor. Every other must pass the test that `compare` would put it to beside the anchor.
"""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.records import canonical
from envs.health.report import counted
from envs.sources.address import read_source
from training.evaluation.across_runs import why_not_alike
from training.evaluation.leaderboard.entrants import StoredRun
from training.evaluation.leaderboard.ranking import rank
from training.evaluation.leaderboard.records import Leaderboard, LeftOut
from training.evaluation.pairing import TaskKey
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, flatten, overrides
from training.store import inputs
from training.store.episode_tables import Parsed
from training.store.home import open_run, stores
from training.store.run_store import RunStore

MAX_REMEMBERED_BOARDS = 16
# The settings by which a spec asks for one variant of an environment.
VARIANT_SETTINGS = (
    "env.arguments",
    "env.data",
    "env.tasks",
    "env.eval_tasks",
    "env.judge",
    "env.max_turns",
    "reward.reduce",
    "reward.weights",
    "reward.cut_short",
    "reward.functions",
)


def leaderboard(run_id: str) -> Leaderboard:
    """The leaderboard of this run's environment: of all runs that were measured like it, on tasks that it played."""
    store = open_run(run_id)
    return _build(store.spec().model_dump_json(), store.folder, _progress_of_runs()).model_copy(deep=True)


def leaderboard_of(spec: RunSpec) -> Leaderboard:
    """The leaderboard of the spec's environment, as its latest run with the spec's tasks and scoring found it."""
    tables = {f"env.{name}": str(path) for name, path in inputs.local_tables(spec).items()}
    source = read_source(spec.env.source).name
    spec = changed(spec, {"env.source": source} | tables | inputs.with_functions_renamed(spec, str))
    return _build(spec.model_dump_json(), None, _progress_of_runs()).model_copy(deep=True)


def _progress_of_runs() -> str:
    """Text that changes when a run is added, renamed or deleted, or ends a phase; but not with each step."""
    progress = {}
    for store in stores():
        progress[str(store.folder)] = ""
        with suppress(EnvlabError):
            state = store.stored_state()
            progress[str(store.folder)] = canonical([state.name, state.policy, state.finished, state.seconds])
    return canonical(progress)


@lru_cache(MAX_REMEMBERED_BOARDS)
def _build(spec_json: str, folder: Path | None, progress: str) -> Leaderboard:
    """The board around the run in `folder`, or else for the spec. It is built again only when `progress` changes."""
    spec = RunSpec.model_validate_json(spec_json)
    candidates = [store for store in stores() if store.folder != folder]
    if folder:
        candidates.insert(0, RunStore(folder))
    with _without_garbage_collection():
        runs, damaged = _read_runs(spec.env.source, candidates)
        if runs and runs[0].store.folder == folder:
            return _board(runs[0], runs, damaged, must_show_anchor=True)
        return _board_like(spec, runs, damaged)  # A run that has evaluated nothing yet cannot be the anchor.


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector would search the episodes again and again while they are read, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_runs(source: str, candidates: Sequence[RunStore]) -> tuple[list[StoredRun], list[LeftOut]]:
    """The runs with evaluations that may be of this environment, and the runs of it that cannot be read."""
    parsed: Parsed = {}
    runs = []
    damaged = []
    for store in candidates:
        try:
            spec = store.spec()
        except EnvlabError:
            continue  # Nothing tells which environment it was of.
        if spec.env.source != source and not (_is_address(source) and _is_address(spec.env.source)):
            continue
        try:
            with store.transaction():  # While one connection is open, SQLite keeps its side files for the others.
                run = StoredRun(store, spec, store.stored_state(), parsed)
                if run.entrants:
                    runs.append(run)
        except EnvlabError as error:
            if spec.env.source == source:
                damaged.append(LeftOut(run=store.id, name=spec.name, reason=str(error)))
    return runs, damaged


def _is_address(source: str) -> bool:
    """A server may move, so runs at other addresses may be of the same environment."""
    return source.startswith(("http://", "https://"))


def _board_like(spec: RunSpec, runs: list[StoredRun], damaged: list[LeftOut]) -> Leaderboard:
    source = spec.env.source
    own = [run for run in runs if run.spec.env.source == source]
    wanted = _variant(spec)
    anchor = next((run for run in own if _variant(run.spec) == wanted), None)
    if anchor is None and own and not overrides(spec).keys() & set(VARIANT_SETTINGS):
        anchor = own[0]  # The spec asks for no variant, so the latest will do.
    if anchor:
        return _board(anchor, runs, damaged, must_show_anchor=False)

    left_out = []
    for run in own:
        key = next(key for key, value in _variant(run.spec).items() if value != wanted[key])
        left_out.append(_left_out(run, f"It has another `{key}`."))
    where = f"{source} with these settings" if own else source
    sentence = f"Nothing has been evaluated on {where} yet. Train a model on it, or evaluate a policy."
    return Leaderboard(environment=source, sentence=sentence, left_out=[*left_out, *damaged])


def _variant(spec: RunSpec) -> dict[str, Any]:
    settings = flatten(spec)
    return {key: settings[key] for key in VARIANT_SETTINGS}


def _board(anchor: StoredRun, runs: list[StoredRun], damaged: list[LeftOut], must_show_anchor: bool) -> Leaderboard:
    source = anchor.spec.env.source
    alike = [anchor]
    left_out = []
    for run in runs:
        if run is anchor:
            continue
        if run.spec.env.source != source:
            if _serves_the_same(anchor, run):
                alike.append(run)
        elif reason := _why_left_out(anchor, run):
            left_out.append(_left_out(run, reason))
        else:
            alike.append(run)

    tasks = _choose_tasks(alike, must_show_anchor)
    for run in alike:
        if not tasks <= run.tasks:
            reason = f"It played {len(tasks & run.tasks)} of the board's {counted(len(tasks), 'held-out task')}."
            left_out.append(_left_out(run, reason))
    board = rank(anchor, [run for run in alike if tasks <= run.tasks], tasks)
    board.left_out += [*left_out, *damaged]
    return board


def _why_left_out(anchor: StoredRun, run: StoredRun) -> str | None:
    """Measuring a run's noise takes time, and is done only where that could change the answer."""
    try:
        if run.state.seeded and why_not_alike(anchor.as_measured, run.as_checked) is None:
            return None
        reason = why_not_alike(anchor.as_measured, run.as_measured)
    except EnvlabError as error:  # It was deleted or damaged meanwhile.
        return str(error)
    return reason and f"It is not comparable with {anchor.state.name or anchor.store.id}: {reason}."


def _serves_the_same(anchor: StoredRun, run: StoredRun) -> bool:
    """Whether a run at another address met the same environment. Only seeded plays of the same tasks can show that."""
    can_be_shown = anchor.state.seeded and run.state.seeded and bool(anchor.tasks & run.tasks)
    return can_be_shown and _why_left_out(anchor, run) is None


def _choose_tasks(runs: list[StoredRun], must_show_first: bool) -> frozenset[TaskKey]:
    """The tasks of one run, chosen so that tasks times the runs that played them all is largest. No score has a say.

    So neither one quick trial nor one very long evaluation costs the others their tasks or their place.
    """
    counts = Counter(run.tasks for run in runs)
    first = runs[0].tasks
    if must_show_first:
        candidates = [tasks for tasks in counts if tasks <= first]
    else:
        candidates = [tasks for tasks in counts if tasks <= first or first <= tasks]

    def evidence(tasks: frozenset[TaskKey]) -> tuple[int, int]:
        covering = sum(count for played, count in counts.items() if tasks <= played)
        return len(tasks) * covering, covering

    return max(candidates, key=evidence)


def _left_out(run: StoredRun, reason: str) -> LeftOut:
    return LeftOut(run=run.store.id, name=run.state.name, reason=reason)
