"""Runs the checks in order, and yields the report after each."""

import time
from collections.abc import Callable, Iterator

from envs.core.errors import EnvlabError, Outage, SchemaError
from envs.core.records import Episode
from envs.core.spec import PlaySpec
from envs.health import actions, prompt, protocol, rewards, signal, state, termination, variety
from envs.health.assumed import assumptions
from envs.health.context import MAX_REQUESTS, CheckContext, OverBudget, Workload
from envs.health.report import TITLES, Check, Finding, Health, failed, passed, skipped
from envs.play.environment import Environment
from envs.sources.connect import Notify, connect

NOTICE = f"The check takes real actions in the environment: at most {MAX_REQUESTS} resets and steps, and no model."
CHECKS: dict[str, Callable[[CheckContext], Finding]] = {
    "runtime.startup": protocol.startup,
    "envlab.action_schema": actions.action_schema,
    "runtime.observation_schema": protocol.observation_schema,
    "envlab.prompt": prompt.task_is_told,
    "envlab.state_persists": state.state_persists,
    "runtime.episode_isolation": state.episode_isolation,
    "envlab.capacity": protocol.capacity,
    "runtime.seed_control": state.seed_control,
    "runtime.reward_well_formed": rewards.reward_well_formed,
    "envlab.termination": termination.episodes_end,
    "envlab.invalid_action": actions.invalid_action,
    "statistical.training_signal": signal.training_signal,
    "statistical.adversarial_floor": signal.adversarial_floor,
    "semantic.no_solution_leakage": signal.no_solution_leakage,
    "envlab.task_variety": variety.task_variety,
    "envlab.latency": protocol.latency,
}
COSTLY = (actions.invalid_action, signal.training_signal, signal.adversarial_floor, signal.no_solution_leakage)


def check(
    spec: PlaySpec, workload: Workload, example: Episode | None = None, notify: Notify = lambda message: None
) -> Iterator[Health]:
    """Connects and runs every check. A fault is a row of the report, never an exception."""
    began = time.monotonic()
    # A server that dies under the check should be reported, not waited for.
    brief = spec.env.model_copy(update={"patience": min(spec.env.patience, 3)})
    try:
        environment = connect(spec, "a health check", max(32, workload.group_size), notify=notify)
    except EnvlabError as error:
        yield unconnected(spec.env.source, error)
        return
    with environment:
        environment.spec = spec.model_copy(update={"env": brief})
        for health in examine(environment, workload, example):
            yield health.model_copy(update={"seconds": time.monotonic() - began})


def unconnected(source: str, error: EnvlabError) -> Health:
    """An error says what happened and then what to do, which are a check's detail and fix."""
    detail, _, fix = str(error).rpartition(". ")
    finding = failed(f"{detail}.", fix) if detail else failed(fix, "Correct that, and check again.")
    is_schema = isinstance(error, SchemaError)
    findings = [passed("The server resets."), finding] if is_schema else [finding]
    findings += [skipped("There is no episode to judge.")] * (len(TITLES) - len(findings))
    checks = [Check(id=name, **dict(each)) for name, each in zip(TITLES, findings, strict=True)]
    return Health(source=source, dialect=error.dialect if isinstance(error, SchemaError) else None, checks=checks)


def examine(
    environment: Environment,
    workload: Workload,
    example: Episode | None = None,
    cheap: bool = False,
    watch: Callable[[], None] = lambda: None,
) -> Iterator[Health]:
    exam = CheckContext(environment, workload, example, watch)
    health = Health(
        source=environment.spec.env.source, dialect=environment.dialect, action_schema=environment.actions.schema
    )
    halted: str | None = None
    for name, run in CHECKS.items():
        if cheap and run in COSTLY:
            continue
        try:
            finding = skipped(halted) if halted else run(exam)
        except OverBudget:
            finding = skipped(f"The budget of {MAX_REQUESTS} requests was used up.")
        except Outage as error:
            if cheap:
                raise
            finding, halted = failed(str(error), "See the server's log."), "The server has gone away."
        if finding.status == "fail" and run in (protocol.startup, actions.action_schema):
            halted = "There is no episode to judge."
        health = health.model_copy(
            update={
                "checks": [*health.checks, Check(id=name, **dict(finding))],
                "capacity": environment.pool.capacity,
                "requests": environment.pool.requests,
                "seeded": exam.seeded if "irreproducible" in vars(exam) else None,
                "longest_episode": max([1, *(len(episode.turns) for episode in exam.played)]),
            }
        )
        if name == list(CHECKS)[-1]:
            health.assumptions = assumptions(exam)
            health.noise = vars(exam).get("noise", health.noise)
            health.probes = vars(exam).get("probes", [])
        yield health
