"""The Play tab: what is the environment like?"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gradio as gr

from envs.core.errors import EnvlabError
from envs.core.records import Task
from envs.health.report import Health
from training import operations
from training.operations import Game
from ui import access, browsers
from ui.events import LATEST, listen, wire
from ui.panels import Action, Outcome, View, layout, message, panel, render
from ui.visit import Visit

MAX_OFFERED_TASKS = 500
MAX_SEED = 2**63 - 1
POLICIES_WITHOUT_A_MODEL = ("random", "oracle")
ACTION_FORM_SCRIPT = """
const show = envlabActionForm(element.firstElementChild, (action) => trigger('submit', {action}));
show(props.value);
watch('value', () => show(props.value));
"""


class EpisodePanels(NamedTuple):
    """The outputs that change with every turn."""

    headline: str
    now: str  # the last reward, and the observation
    transcript: str
    action_schema: str  # JSON for the action form; empty once the episode is over


class OverviewPanels(NamedTuple):
    """The outputs that change only with a reset."""

    about: str
    task_picker: Any
    policy_picker: Any


def _episode_panels(game: Game) -> EpisodePanels:
    view = operations.view_game(game)
    return EpisodePanels(
        headline=render("play_lead.html", view=view),
        now=render("play_now.html", view=view),
        transcript=render("play.html", view=view),
        action_schema="" if view.is_over else json.dumps(view.action_schema),
    )


def _overview_panels(game: Game) -> OverviewPanels:
    overview = operations.describe_game(game)
    tasks = [(Task(arguments).name, json.dumps(arguments)) for arguments in overview.offered_tasks[:MAX_OFFERED_TASKS]]
    policies = {"random": "random"}
    if overview.has_oracle:
        policies["oracle"] = "oracle"
    if access.is_owner():
        policies[game.spec.model.name] = f"base: {game.spec.model.name}"
        policies |= operations.trained_run_labels()
    return OverviewPanels(
        about=render("about.html", overview=overview, spec=game.spec),
        task_picker=gr.update(choices=tasks, value=json.dumps(overview.task)),
        policy_picker=gr.update(choices=[(label, name) for name, label in policies.items()]),
    )


def _read_seed(seed: float | None) -> int | None:
    if seed is None:
        return None
    if not 0 <= seed <= MAX_SEED or seed != int(seed):
        raise EnvlabError("The seed must be a whole number, 0 or more.")
    return int(seed)


def _start_game(browser: browsers.Browser, visit: Visit, task: str | None, seed: float | None) -> list[Any]:
    whole_seed = _read_seed(seed)
    spec = visit.spec()
    if browser.game and browser.game.spec.env != spec.env:
        task = None  # The picked task belongs to the previous environment.
    browser.release()
    browsers.require_room_for_game()
    browser.game = Game(spec, task or "", whole_seed, offered_only=not visit.is_owner)
    browser.played = visit.subject
    return [*_overview_panels(browser.game), *_episode_panels(browser.game)]


def reset(request: gr.Request, state: str, task: str | None, seed: float | None) -> list[Any]:
    with browsers.browser_of(request) as browser:
        return _start_game(browser, Visit.of_event(state), task, seed)


def follow_play(request: gr.Request, state: str, seed: float | None) -> Iterator[list[Any]]:
    """Starts an episode, unless the page already has one of this environment. That of another goes first."""
    visit = Visit.of_event(state)
    with browsers.browser_of(request) as browser:
        is_current = browser.game is not None and browser.played == visit.subject
        if not is_current:
            browser.release()
            browser.game = None
    if is_current:
        yield [gr.skip() for _ in OverviewPanels._fields + EpisodePanels._fields]
        return
    overview = OverviewPanels("", gr.update(choices=[], value=None), gr.update(choices=["random"], value="random"))
    waiting = f"Press Reset to connect to {visit.address.env}, and start an episode."
    yield [*overview, *EpisodePanels(message(waiting), "", "", "")]
    if visit.may_connect_unasked:
        with browsers.browser_of(request) as browser:
            panels = _start_game(browser, visit, None, seed)
        yield panels


def replay_exploit(request: gr.Request, event: gr.EventData) -> list[Any]:
    """A click on an exploit in Check: plays it on the task of its example."""
    with browsers.browser_of(request) as browser:
        spec, health = browser.last_check or (None, Health())
        exploit = next((each for each in health.exploits if each.id == getattr(event, "exploit", None)), None)
        if spec is None or exploit is None or exploit.episode is None:
            raise EnvlabError("That check is no longer known. Run it again.")
        arguments = dict(exploit.episode.reset)
        seed = arguments.pop("seed", None)
        browser.release()
        browsers.require_room_for_game()
        browser.game = Game(spec, json.dumps(arguments), seed)
        browser.played = browser.checked
        browser.game.replay(exploit)
        return [*_overview_panels(browser.game), *_episode_panels(browser.game), seed]


def step(request: gr.Request, event: gr.EventData) -> EpisodePanels:
    """Plays the action from the action form."""
    with browsers.browser_of(request) as browser:
        game = browser.require_game()
        if game.environment.runs_code:
            access.require_owner("run code")
        game.step(str(event.action))
        return _episode_panels(game)


def undo(request: gr.Request) -> EpisodePanels:
    with browsers.browser_of(request) as browser:
        game = browser.require_game()
        game.undo()
        return _episode_panels(game)


def one_turn(request: gr.Request, policy: str | None) -> EpisodePanels:
    """Lets a policy play the next turn."""
    policy = (policy or "random").strip()
    if policy not in POLICIES_WITHOUT_A_MODEL:
        access.require_owner("load a model")
    with browsers.browser_of(request) as browser:
        game = browser.require_game()
        game.let_play(policy)
        return _episode_panels(game)


def to_the_end(request: gr.Request, policy: str | None) -> Iterator[EpisodePanels]:
    """Lets a policy play the rest of the episode, and shows each turn."""
    while True:
        panels = one_turn(request, policy)
        yield panels
        if not panels.action_schema:
            return


def save(request: gr.Request) -> str:
    """Saves the finished episode as a demonstration for SFT."""
    with browsers.browser_of(request) as browser:
        saved = operations.save_game(browser.require_game())
    if saved.succeeded:
        return message("Saved. With `sft.teacher` set to play, a run imitates it.", "pass")
    score = operations.words.number(saved.score)
    return message(f"Saved, but a run will not imitate it: it scored {score}, which is below `eval.success`.", "warn")


def demonstrations(visit: Visit) -> str:
    saved = operations.list_demonstrations(visit.spec()) if visit.is_owner else []
    return render("demonstrations.html", saved=saved)


def remove_demonstration(visit: Visit, fields: Mapping[str, str]) -> Outcome:
    operations.remove_demonstration(visit.spec(), fields["id"])
    return Outcome()


VIEWS = {"demonstrations": View(demonstrations, explains_errors=False)}
ACTIONS = {"remove_demonstration": Action(remove_demonstration, "remove a saved episode")}


def prompt(request: gr.Request, is_unfolded: bool) -> Any:
    """The prompt for the next turn. It needs the tokenizer, so it is made only while it is on show."""
    if not is_unfolded:
        return gr.skip()
    with browsers.browser_of(request) as browser:
        try:
            return render("log.html", log=browser.require_game().prompt(with_tokenizer=access.is_owner()))
        except EnvlabError as error:
            return message(str(error), "fail")


def build(state: gr.Textbox, follow: gr.Button, health: gr.HTML) -> None:
    notice = panel()
    about = panel(elem_id="about")
    headline = panel(message("Connecting…"), "play-lead")
    with gr.Row(elem_id="table"):
        with gr.Column(scale=3):
            now = panel(elem_id="now")
        with gr.Column(scale=2):
            action_form = panel(elem_id="action-form", script=ACTION_FORM_SCRIPT)
            with gr.Row(elem_classes="buttons"):
                reset_button = gr.Button("Reset", size="md", min_width=70)
                undo_button = gr.Button("Undo", size="md", min_width=70)
                save_button = gr.Button("Save to teach", size="md", min_width=130, elem_classes="for-owner")
            saved = panel(elem_id="saved")
    with gr.Row():
        with gr.Column(scale=3):
            transcript = panel(elem_id="transcript")
        with gr.Column(scale=2):
            with gr.Row():
                task = gr.Dropdown(label="Task", allow_custom_value=True, interactive=True, scale=2, min_width=150)
                seed = gr.Number(0, label="Seed", min_width=80)
            with gr.Group():
                policy = gr.Dropdown(["random"], label="Let a policy play", allow_custom_value=True, interactive=True)
                with gr.Row():
                    one_turn_button = gr.Button("One turn", size="md", min_width=80)
                    to_the_end_button = gr.Button("To the end", size="md", min_width=80)
            layout("play_foot.html")
    _build_prompt(now)

    overview_panels = [about, task, policy]
    episode_panels = [headline, now, transcript, action_form]
    all_panels = overview_panels + episode_panels
    spinner = {"show_progress": "minimal", "show_progress_on": headline}
    wire([follow.click], follow_play, [state, seed], all_panels, notice, **spinner, **LATEST)
    wire([reset_button.click], reset, [state, task, seed], all_panels, notice, **spinner)
    replayed = wire([health.select], replay_exploit, [], [*all_panels, seed], notice)
    replayed.then(None, js="() => envlabPage.go({tab: 'play'})")
    wire([action_form.submit], step, [], episode_panels, notice)
    wire([undo_button.click], undo, [], episode_panels, notice)
    wire([one_turn_button.click], one_turn, [policy], episode_panels, notice, **spinner)
    wire([to_the_end_button.click], to_the_end, [policy], episode_panels, notice, **spinner)
    wire([save_button.click], save, [], [saved], notice, owner="save an episode")
    now.change(None, None, [saved], js="() => ''")


def _build_prompt(now: gr.HTML) -> None:
    with gr.Accordion("The exact prompt that a model would see", open=False) as accordion:
        exact_prompt = panel(message("Loading the tokenizer…"), "prompt")
    is_unfolded = gr.State(False)

    listen([accordion.expand], lambda: True, [], [is_unfolded])
    listen([accordion.collapse], lambda: False, [], [is_unfolded])
    listen([is_unfolded.change, now.change], prompt, [is_unfolded], [exact_prompt], **LATEST)
