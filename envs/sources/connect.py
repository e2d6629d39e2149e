"""Connects to the environment that a spec names."""

from contextlib import ExitStack

from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec, PlaySpec
from envs.play.environment import Environment
from envs.sources.address import read_source
from envs.sources.connectors.base import Connector
from envs.sources.discovery.choices.confirm import confirm_choices
from envs.sources.hooks import attach_hooks, load_functions
from envs.sources.options import ConnectOptions, Notify
from envs.tables.task_rows import read_task_rows
from envs.user_code.process import UserProcess

__all__ = ["Notify", "connect", "user_process"]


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

    if not connector.is_class and (spec.env.arguments or spec.env.action_names):
        setting = "env.arguments" if spec.env.arguments else "env.action_names"
        raise EnvlabError(f"`{setting}` is for an environment that is given as file.py:Class or gymnasium:ID.")

    with ExitStack() as on_failure:
        process = user_process(connector, spec.env)
        on_failure.callback(process.close)
        load_functions(process, spec)
        environment = connector.open(spec, ConnectOptions(holder, sessions, wait, copies, notify, process))
        on_failure.enter_context(environment)
        environment.resources.callback(process.close)
        environment.reward_functions.process = process
        environment.assumptions += table_assumptions
        if not connector.states_all_choices:
            confirm_choices(environment)
        attach_hooks(environment)
        process.tracebacks.clear()  # Discovery provokes errors on purpose.
        on_failure.pop_all()
    return environment


def user_process(connector: Connector, spec: EnvSpec) -> UserProcess:
    python = None if connector.starts_server else spec.python
    return UserProcess(python, spec.timeout, hosts_class=connector.is_class)
