"""Runs the checks in order, and yields the health report as it grows."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from envs.core.errors import EndpointError, EnvlabError, Outage, SchemaError, UserCodeError
from envs.core.records import Episode
from envs.core.spec import PlaySpec
from envs.health.assumed import assumptions
from envs.health.budget import MAX_REQUESTS, OverBudget
from envs.health.context import CheckContext, Workload
from envs.health.definition import CheckDefinition
from envs.health.exploits.trials import BUDGETS
from envs.health.finding import Finding, failed, passed, skipped
from envs.health.registry import CHECKS
from envs.health.report import Check, GoodPlay, Health
from envs.health.suite import action_schema, gameability, startup
from envs.health.working_copy import adopt_findings
from envs.play.environment import Environment
from envs.sources.connect import Notify, connect

NO_EPISODE = "There is no episode to judge."
MIN_SESSIONS = 32
MAX_PATIENCE_SECONDS = 3  # A server that dies under the checks should be reported, not waited for.


def notice(search: str = "quick") -> str:
    """What a user should know before a check, with this value of `check.search`."""
    text = f"The check takes real actions in the environment, and loads no model: at most {MAX_REQUESTS:,} requests"
    if search == "off":
        return f"{text}, and a replay of any saved exploit."
    budget = BUDGETS[search]
    return f"{text}, and then {budget.requests:,} or {budget.seconds:g} seconds to search for exploits."


def check(
    spec: PlaySpec, workload: Workload, example: Episode | None = None, notify: Notify = lambda message: None
) -> Iterator[Health]:
    """Connects, and runs every check. A fault is a row of the report, never an exception."""
    began = time.monotonic()
    sessions = max(MIN_SESSIONS, workload.group_size)
    try:
        environment = connect(spec, "a health check", sessions, notify=notify)
    except EnvlabError as error:
        yield _unconnected(spec.env.source, error)
        return
    with environment:
        impatient = replace(environment, spec=_with_little_patience(spec))
        for health in run_checks(impatient, workload, example):
            yield health.model_copy(update={"seconds": time.monotonic() - began})


def examine(
    environment: Environment,
    workload: Workload,
    example: Episode | None = None,
    cheap: bool = False,
    watch: Callable[[], None] = lambda: None,
) -> Iterator[Health]:
    """Runs the checks on a connection that a run will go on to use, and then applies their findings to it."""
    for health in run_checks(environment, workload, example, cheap, watch):
        yield health
    adopt_findings(environment, health.capacity, health.accepted)


def run_checks(
    environment: Environment,
    workload: Workload,
    example: Episode | None = None,
    cheap: bool = False,
    watch: Callable[[], None] = lambda: None,
) -> Iterator[Health]:
    """Yields the report after each check, and within a long one. They play on a working copy of `environment`.

    `example` is an episode of good play. `watch` is called between turns, and may raise to interrupt. With `cheap`,
    as at the start of a run, only the cheap checks are run, and an outage is raised so that the run can be resumed.
    A run that `is_starting` also gets a short search for exploits.
    """
    context = CheckContext(environment, workload, example, watch)
    definitions = [definition for definition in CHECKS if definition.is_cheap or not cheap]
    if cheap and workload.is_starting:
        definitions.append(gameability.CHECK)
    results: list[Check] = []
    reason_to_skip = None
    for definition in definitions:
        if definition.needs_trainable and any(result.blocks_training for result in results):
            reason_to_skip = reason_to_skip or "A fault that blocks training comes first."
        try:
            for finding in [skipped(reason_to_skip)] if reason_to_skip else _run(definition, context):
                if isinstance(finding, str):
                    yield _report(context, results, is_final=False).model_copy(update={"progress": finding})
        except OverBudget:
            finding = skipped(f"The budget of {MAX_REQUESTS} requests was used up.")
        except Outage as error:
            if cheap:
                raise
            finding = failed("The server went away", str(error), "See the server's log.")
            reason_to_skip = "The server has gone away."
        except UserCodeError as error:
            if cheap:
                raise
            finding = failed("One of your functions fails", str(error), "Mend it, and check again.")
            reason_to_skip = "One of your functions fails."
        except EndpointError as error:
            if cheap:
                raise
            finding = failed("The judge fails", str(error), "Mend the endpoint in `env.judge`, or name another.")
            reason_to_skip = "The judge fails."
        assert isinstance(finding, Finding)
        if finding.status == "warn" and definition.id in environment.spec.check.accept:
            finding = passed(f"Accepted: {finding.detail}", finding.episode)
        if finding.status == "fail" and definition.is_prerequisite:
            reason_to_skip = NO_EPISODE
        results.append(Check(id=definition.id, **dict(finding)))
        yield _report(context, results, is_final=len(results) == len(definitions))


def _run(definition: CheckDefinition, context: CheckContext) -> Iterable[str | Finding]:
    result = definition.run(context)
    return [result] if isinstance(result, Finding) else result


def _report(context: CheckContext, results: list[Check], is_final: bool) -> Health:
    """The report so far. It reads only what the checks have measured, and plays nothing."""
    environment = context.environment
    health = Health(
        source=environment.spec.env.source,
        dialect=environment.dialect,
        capacity=environment.pool.capacity,
        seeded=context.seeded if context.has_measured("irreproducible") else None,
        longest_episode=max([1, *(len(episode.turns) for episode in context.random_episodes)]),
        requests=environment.pool.requests,
        action_schema=environment.actions.schema,
        checks=list(results),
        exploits=context.exploits,
    )
    if is_final:
        health.assumptions = assumptions(context)
        health.tracebacks = list(environment.process.tracebacks.values())
        health.accepted = list(environment.accepted)
        if context.has_measured("noise"):
            health.noise = context.noise
        if context.has_measured("scale") and context.scale.is_known:
            solver_scores = [episode.score for episode in context.oracle_episodes if episode.score is not None]
            health.good_play = GoodPlay(
                typical=context.scale.good,
                solver_best=max([*solver_scores, *context.scale.by_task.values()], default=None),
                declared_best=context.declared_best,
            )
        if context.has_measured("probes"):
            health.probes = context.probes
    return health


def _unconnected(source: str, error: EnvlabError) -> Health:
    """The report for an environment that could not be connected to: one failure, and the rest skipped."""
    title = "No usable action schema" if isinstance(error, SchemaError) else "No connection"
    failure = failed(title, str(error), "Correct that, and check again.")
    if isinstance(error, SchemaError):
        findings = {startup.CHECK.id: passed("The server resets."), action_schema.CHECK.id: failure}
        dialect = error.dialect
    else:
        findings = {startup.CHECK.id: failure}
        dialect = None
    results = [
        Check(id=definition.id, **dict(findings.get(definition.id, skipped(NO_EPISODE)))) for definition in CHECKS
    ]
    return Health(source=source, dialect=dialect, checks=results)


def _with_little_patience(spec: PlaySpec) -> PlaySpec:
    patience = min(spec.env.patience, MAX_PATIENCE_SECONDS)
    return spec.model_copy(update={"env": spec.env.model_copy(update={"patience": patience})})
