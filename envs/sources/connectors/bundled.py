"""A bundled environment, given by its name and played in this process, without a server."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

from envs import bundled
from envs.core.errors import EnvlabError, Rejected
from envs.core.records import Reply
from envs.core.spec import EnvSpec, PlaySpec
from envs.core.tasks import Catalogue, Tasks
from envs.play.environment import Environment
from envs.play.pool import MAX_SESSIONS, Pool
from envs.schema.space import ActionSpace
from envs.sources.connectors.base import Connector
from envs.sources.discovery.tasks.assumptions import bundled_assumptions
from envs.sources.options import ConnectOptions
from envs.sources.transports.in_process import InProcessSession

if TYPE_CHECKING:
    from envs.bundled.base import BundledEnvironment

MAX_TASKS_TRIED = 64


class BundledConnector(Connector):
    kind = "bundled"
    description = f"a bundled name ({', '.join(bundled.NAMES)})"
    known_names = bundled.NAMES
    takes_data = True
    may_have_oracle = True
    states_all_choices = True

    @classmethod
    def recognise(cls, text: str) -> Self | None:
        return cls(text) if text in bundled.NAMES else None

    def open(self, spec: PlaySpec, options: ConnectOptions) -> Environment:
        env_class = bundled.load(spec.env)
        data = env_class.data
        # The test rows of `env.data` are shuffled when the table is split.
        tasks = Tasks(replace(env_class.catalogue(), is_shuffled=True), spec.env)
        assumptions = bundled_assumptions(tasks, spec.env)
        if data is not None:
            assumptions += data.assumptions
        elif tasks.test_rows != tasks.train_rows:
            # A held-out row's own seed would choose training content, unless the row also names the split.
            tasks.test_rows = [{"split": "test"} | row if "seed" in row else row for row in tasks.test_rows]
        _require_known_arguments(env_class, tasks, spec)

        session = InProcessSession(env_class)
        first_reply = _try_tasks(session, tasks, spec.env)
        metadata = session.environment.get_metadata()
        schema = spec.env.action_schema or env_class.action_type.model_json_schema()
        capacity = spec.env.capacity or MAX_SESSIONS
        return Environment(
            spec=spec,
            name=metadata.name,
            goal=metadata.description,
            dialect="in_process",
            actions=ActionSpace(schema, spec.actions, first_reply.observation),
            schema_origin="`env.action_schema`" if spec.env.action_schema else "its action type",
            observation_schema=env_class.observation_type.model_json_schema(),
            tasks=tasks,
            pool=Pool(lambda: InProcessSession(env_class), capacity, threaded=env_class.waits),
            runs_code=env_class.runs_code,
            assumptions=assumptions,
            has_oracle=data is None or data.has_answers,
        )

    def needs_trial_connection(self, spec: EnvSpec) -> bool:
        # Only what the user adds can be wrong.
        return bool(spec.data or spec.tasks or spec.eval_tasks or spec.judge)

    def catalogue(self, spec: EnvSpec) -> Catalogue:
        return bundled.load(spec).catalogue()


def _require_known_arguments(env_class: "type[BundledEnvironment]", tasks: Tasks, spec: PlaySpec) -> None:
    """Refuses `env.tasks` if nothing would read its columns. Such a table was probably meant as `env.data`."""
    columns = tasks.train_rows[0]
    reward_may_read_them = spec.reward.functions or spec.reward.shaping
    if not spec.env.tasks or not columns or reward_may_read_them:
        return
    reset_arguments = {env_class.family_argument, "seed", "split", "row", *env_class.other_arguments}
    if reset_arguments.isdisjoint(columns):
        raise EnvlabError(
            f"{env_class.name} reads none of {', '.join(columns)} at reset. Your own content goes in `env.data`."
        )


def _try_tasks(session: InProcessSession, tasks: Tasks, spec: EnvSpec) -> Reply:
    """Resets on the first tasks, so that a bad one is reported now. Returns the very first task's reply."""
    for arguments in reversed(tasks.offered[:MAX_TASKS_TRIED]):
        try:
            reply = session.reset(tasks.task(arguments, 0).reset)
        except Rejected as error:
            raise EnvlabError(f"{spec.source} refuses the task {arguments}: {error}") from error
    return reply
