"""The Compare tab: did the model really get better?"""

from collections.abc import Callable, Mapping
from functools import lru_cache

import training
from envs.core.errors import EnvlabError
from training import operations
from training.operations import Story
from ui import browsers, downloads
from ui.address import read_index, read_number
from ui.panels import Action, Outcome, View, render
from ui.visit import GONE, Visit

MAX_LISTED_TASKS = 400


def _comparison_version(visit: Visit) -> object:
    address = visit.address
    runs = [visit.run, *(operations.run_of(side) for side in (address.before, address.after) if side)]
    if not all(map(operations.run_exists, runs)):
        raise EnvlabError(GONE)
    states = [operations.get_state(run) for run in runs]
    # A live run changes with every step, and has no new verdict until it ends.
    versions = [(state.name, state.status, state.is_live or state.revision) for state in states]
    return visit.run, address.before, address.after, tuple(versions)


@lru_cache(maxsize=8)
def _load(run: str, before: str, after: str, version: object) -> Story | None:
    """Each of the tab's views needs the story, and comparing two runs takes a moment."""
    return operations.load_story(run, before, after)


def _story(visit: Visit) -> Story | None:
    return _load(visit.run, visit.address.before, visit.address.after, _comparison_version(visit))


def _opened(visit: Visit, story: Story) -> int:
    return operations.opening_task(story.report, read_index(visit.address.task))


def story(visit: Visit) -> str:
    state = operations.get_state(visit.run)
    if told := _story(visit):
        return render("result.html", story=told, offers_own=state.example and visit.is_owner)
    return render("no_verdict.html", about=operations.describe_run(visit.run), state=state)


def replay(visit: Visit) -> str:
    story = _story(visit)
    if story is None or not story.report.tasks:
        return ""
    loaded = operations.load_replay(story, _opened(visit, story))
    return render("replay.html", replay=loaded.replay, reduce=loaded.reduce, meanings=loaded.meanings, hidden=False)


def tasks(visit: Visit) -> str:
    story = _story(visit)
    if story is None or not story.report.tasks:
        return ""
    opened = _opened(visit, story)
    listed = operations.listed_tasks(story.report, MAX_LISTED_TASKS, opened)
    return render("task_list.html", report=story.report, listed=listed, opened=opened, show=visit.address.show)


def figures(visit: Visit) -> str:
    story = _story(visit)
    if story is None:
        return ""
    price = read_number(visit.address.price, "The price") or operations.get_spec(visit.run).hourly_price
    return render("verdict.html", report=story.report, price=price)


def sides(visit: Visit) -> str:
    return render("sides.html", evaluations=operations.list_evaluations())


def links(visit: Visit) -> str:
    story = _story(visit)
    return render(
        "downloads.html",
        links=downloads.links(visit),
        model_command=operations.model_command(visit.run),
        is_other_comparison=story is not None and not story.is_own,
        label=operations.run_label(visit.run),
    )


def evaluate(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    """Starts a run that evaluates a policy under the form's settings, and picks it."""
    spec = visit.spec()
    if not fields["policy"].strip():
        raise EnvlabError("Name a policy: random, blind, oracle, a model, a run id, RUN@STEP or an endpoint's URL.")
    browsers.release_game(visit.state.session)
    run = training.evaluate(fields["policy"], {"env.source": spec.env.source}, operations.overrides(spec))
    return Outcome(go={"run": run.id, "env": visit.address.env, "tab": "train"})


def publish(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    return Outcome(f"Published to {training.publish(visit.run, fields['repo'].strip(), 'public' in fields)}")


def _sides_version(visit: Visit) -> object:
    return [(row.label, row.state and row.state.finished) for row in operations.run_rows()]


def _following(*names: str) -> Callable[[Visit], object]:
    """A version that changes with the comparison, and with these fields of the address."""
    return lambda visit: (_comparison_version(visit), visit.is_owner, visit.address.query(*names))


VIEWS = {
    "story": View(story, _following()),
    "replay": View(replay, _following("task"), explains_errors=False),
    "tasks": View(tasks, _following("task", "show"), explains_errors=False),
    "verdict": View(figures, _following("price"), explains_errors=False),
    "sides": View(sides, _sides_version),
    "downloads": View(links, _following("task"), explains_errors=False),
}
ACTIONS = {"evaluate": Action(evaluate, "start a run"), "publish": Action(publish, "publish")}
