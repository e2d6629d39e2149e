"""Finds, by real resets, how a server wants to be told the seed and the task."""

from collections.abc import Callable
from typing import Any

from envs.connect.documents import TASK_ARGUMENTS, Documents, FoundTask
from envs.connect.session import Session
from envs.errors import Rejected
from envs.observation import fingerprint
from envs.records import Reply, canonical
from envs.spec import EnvSpec
from envs.tasks import TEST_SPLITS, Arguments, Catalogue, Tasks

Naming = Callable[[FoundTask], Arguments]
MOST_SKIPPED_RESETS = 5


def find_tasks(session: Session, documents: Documents, found: list[FoundTask], spec: EnvSpec) -> tuple[Tasks, Reply]:
    """The tasks, and a first observation. Leaves the session at the start of an episode."""
    given = [FoundTask({"id": row}) for row in (*spec.tasks, *spec.eval_tasks) if not isinstance(row, dict)]
    examples = given + [task for task in found if task.id not in [each.id for each in given]][:3]
    declared = [name for name in documents.reset_arguments() if name not in ("seed", "episode_id", "session_id")]
    in_rows = [name for task in found[:1] for name in task.row if name in TASK_ARGUMENTS]
    likely = sorted(declared, key=lambda name: name not in TASK_ARGUMENTS)
    names = [spec.task_argument] if spec.task_argument else list(dict.fromkeys([*likely, *in_rows, *TASK_ARGUMENTS]))
    namings: list[tuple[str, Naming]] = [(name, _by_id(name)) for name in names]
    if not given and not spec.task_argument and found:
        by_index = [(names[0], _by_index)] if found[0].index is not None else []
        whole_row = [(names[0], lambda task: task.row)]
        namings = [*(namings if found[0].id is not None else []), *by_index, *whole_row]
    refusal: Rejected | None = None
    for takes_seed in (True, False):
        seed = {"seed": 0} if takes_seed else {}
        argument, naming = _best_naming(session, namings, examples[:3], seed)
        tasks = Tasks(_catalogue(found, naming, argument), spec, takes_seed)
        try:
            replies = (session.reset(tasks.training("probe", index).reset) for index in range(MOST_SKIPPED_RESETS))
            return tasks, next((reply for reply in replies if not reply.done), Reply({}, done=True))
        except Rejected as error:
            refusal = refusal or error
    raise Rejected(f"{refusal} Check `env.tasks` and `env.task_argument`.")


def _by_id(name: str) -> Naming:
    return lambda task: {name: task.id}


def _by_index(task: FoundTask) -> Arguments:
    return {"split": task.split, "index": task.index}


def _best_naming(
    session: Session, namings: list[tuple[str, Naming]], examples: list[FoundTask], seed: dict[str, Any]
) -> tuple[str, Naming]:
    """Servers ignore arguments that they do not know, so the right one is the one with an effect."""

    def evidence(naming: Naming) -> int:
        try:
            first, again = ([session.reset(naming(task) | seed).observation for task in examples] for _ in range(2))
        except Rejected:
            return -1
        prints = list(map(fingerprint, first))
        steady = prints == list(map(fingerprint, again))
        echoed = all(str(task.id) in canonical(seen) for task, seen in zip(examples * 2, first + again, strict=True))
        return int((steady or echoed) and (len(set(prints)) > 1 or (echoed and len(examples) == 1)))

    accepted = []
    for name, naming in namings if examples and len(namings) > 1 else []:
        if (strength := evidence(naming)) > 0:
            return name, naming
        accepted += [(name, naming)] if strength == 0 else []
    return (accepted or namings)[0]


def _catalogue(found: list[FoundTask], naming: Naming, argument: str) -> Catalogue:
    test = [task for task in found if task.split in TEST_SPLITS]
    train = [task for task in found if task.split not in TEST_SPLITS]
    if not train:
        train, test = test, []
    train = [task for task in train if task.row.get("default") is True] or train
    offered, train_rows, test_rows = ([naming(task) for task in tasks] for tasks in (found, train, test))
    return Catalogue(offered, train_rows, test_rows, argument)
