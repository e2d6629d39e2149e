"""The tasks of a class that lists none: the user's own, or else seeds."""

from contextlib import closing

from envs.core.assumptions import Assumption
from envs.core.errors import EnvlabError, Lost, Rejected
from envs.core.records import Reply
from envs.core.session import Session
from envs.core.spec import EnvSpec
from envs.core.tasks import Tasks


def first_reply(session: Session, tasks: Tasks, spec: EnvSpec) -> Reply:
    """Resets on the first task, so that a fault is reported at once."""
    try:
        with closing(session):
            return session.reset(tasks.training("probe", 0).reset)
    except (Rejected, Lost) as error:
        advice = "" if spec.tasks else "If `reset` needs arguments, give them in `env.tasks`."
        raise EnvlabError(f"{error}{advice}".strip()) from error


def task_assumption(tasks: Tasks, spec: EnvSpec) -> Assumption:
    if tasks.held_out_from == "seeds":
        detail = "Training and evaluation use the same reset arguments, and only the seeds differ."
    else:
        detail = f"{len(tasks.train_rows):,} tasks are trained on, and {len(tasks.test_rows):,} held out."
    undo = "List the tasks in `env.tasks` and `env.eval_tasks`."
    return Assumption(kind="tasks", subject="env.eval_tasks" if spec.tasks else "env.tasks", detail=detail, undo=undo)
