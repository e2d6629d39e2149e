"""Connects to the environment that a spec names."""

from contextlib import ExitStack

from envs.core.errors import EnvlabError
from envs.core.spec import PlaySpec
from envs.play.environment import Environment
from envs.sources.address import read_source
from envs.sources.discovery.choices.confirm import confirm_choices
from envs.sources.options import ConnectOptions, Notify
from envs.tables.task_rows import read_task_rows

__all__ = ["Notify", "connect"]


def connect(
    spec: PlaySpec,
    holder: str,
    sessions: int = 32,
    wait: float = 5.0,
    copies: bool = False,
    notify: Notify = lambda message: None,
) -> Environment:
    """Opens `spec.env.source`, and returns an environment that the caller must close.

    `ConnectOptions` describes the other arguments.
    """
    connector = read_source(spec.env.source)
    env_with_rows, table_assumptions = read_task_rows(spec.env)
    spec = spec.model_copy(update={"env": env_with_rows})
    if (spec.env.data or spec.env.judge) and not connector.takes_data:
        setting = "env.data" if spec.env.data else "env.judge"
        raise EnvlabError(
            f"`{setting}` is for a bundled environment, named directly. "
            "Give it to `envlab serve`, or give reset arguments in `env.tasks`."
        )

    options = ConnectOptions(holder, sessions, wait, copies, notify)
    with ExitStack() as on_failure:
        environment = on_failure.enter_context(connector.open(spec, options))
        environment.assumptions += table_assumptions
        if not connector.states_all_choices:
            confirm_choices(environment)
        on_failure.pop_all()
    return environment
