"""A submission's two pages: the README, which tells what was trained and whether it worked, and the health check."""

from typing import NamedTuple

from envs import bundled
from envs.core.records import Action, Episode
from envs.core.rendering import as_text, clip, render
from envs.health.report import Health
from envs.schema.plain_reply import is_plain_reply
from training.evaluation.runs import read_run
from training.exports.submission.links import find_links
from training.exports.submission.markdown import templates
from training.exports.submission.privacy import Redactor
from training.exports.submission.rerun import Rerun
from training.reports import pictures
from training.reports.replays import load_replay, typical_task
from training.store.report import Report
from training.store.run_store import RunStore

MAX_GOAL_CHARS = 3000
MAX_OBSERVATION_CHARS = 1200
MAX_ACTION_CHARS = 200


class Side(NamedTuple):
    name: str
    first_action: str
    episode: Episode


class Example(NamedTuple):
    """One held-out task, as the model played it before and after training."""

    observation: str
    sides: list[Side]


def readme(store: RunStore, rerun: Rerun, redact: Redactor) -> str:
    run = read_run(store)
    assert run.report is not None
    return (
        templates(redact)
        .get_template("README.md.jinja")
        .render(
            run=run,
            spec=run.spec,
            report=run.report,
            health=run.health,
            goal=clip(redact(_goal(store)), MAX_GOAL_CHARS),
            example=_example(store, run.report, redact),
            policies=pictures.policies(run.report),
            links=find_links(store),
            rerun=rerun,
            is_free_text=is_plain_reply(store.action_schema() or {}),
            has_adapter=store.adapter.exists(),
            versions=store.provenance().versions,
        )
    )


def health_page(health: Health, redact: Redactor) -> str:
    return templates(redact).get_template("health.md.jinja").render(health=health)


def _goal(store: RunStore) -> str:
    spec = store.spec()
    goal = spec.prompt.goal or store.state().goal
    if not goal and spec.env.source in bundled.NAMES and not spec.env.data:  # Not every stored run has its goal.
        return bundled.load(spec.env.model_copy(update={"judge": None})).goal
    return goal


def _example(store: RunStore, report: Report, redact: Redactor) -> Example | None:
    """The task with the median change. Text is redacted before it is cut, which could leave half a secret."""
    if not report.tasks:
        return None
    replay = load_replay(f"{store.id}:before", store.id, report, typical_task(report))
    observation = replay.after.first_observation
    episodes = {"after training": replay.after}
    if replay.before and replay.before.first_observation == observation:
        episodes = {"before training": replay.before} | episodes
    sides = [
        Side(name, clip(redact(_first_action(episode)), MAX_ACTION_CHARS), episode)
        for name, episode in episodes.items()
    ]
    prompt = store.spec().prompt
    text = render(observation, prompt.paths, prompt.field_chars)
    return Example(clip(redact(text), MAX_OBSERVATION_CHARS), sides)


def _first_action(episode: Episode) -> str:
    """Such as `kind: label, label: bug` or `turn(direction: up)`, or what the model wrote if that was no action."""
    if not episode.turns:
        return ""
    turn = episode.turns[0]
    if not turn.action:
        return turn.completion
    if turn.action.keys() == {"tool_name", "arguments"} and isinstance(turn.action["arguments"], dict):
        return f"{turn.action['tool_name']}({_fields(turn.action['arguments'])})"
    return _fields(turn.action)


def _fields(action: Action) -> str:
    return ", ".join(f"{name}: {as_text(value)}" for name, value in action.items())
