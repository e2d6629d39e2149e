"""Play: what is the environment like?"""

import json
from collections.abc import Iterator
from typing import Any

import gradio as gr

from envs.core.errors import EnvlabError
from envs.core.records import Task, score
from envs.sources.address import read_source
from training.pipeline.play import Game
from training.pipeline.teacher import save_demonstration
from training.prompts.describe import describe_actions
from ui import access, form, games
from ui.page import Page, all_stores, run_label
from ui.panels import listen, message, panel, render, wire

MAX_OFFERED_TASKS = 500
FORM_SCRIPT = """
const show = envlabActionForm(element.firstElementChild, (action) => trigger('submit', {action}));
show(props.value);
watch('value', () => show(props.value));
"""


def _view(game: Game) -> tuple[str, str, str]:
    """The headline, the episode, and the schema for the action form."""
    episode, reduce = game.episode, game.spec.reward.reduce
    shared = {"game": game, "episode": episode, "reduce": reduce, "total": score(episode.turns, reduce)}
    schema = game.environment.actions.schema_at(game.live.observation)
    return (
        render("play_lead.html", **shared),
        render("play.html", **shared),
        "" if game.is_over else json.dumps(schema),
    )


def _opening(game: Game) -> tuple[str, Any, Any]:
    environment, spec = game.environment, game.spec
    tasks = [(Task(row).name, json.dumps(row)) for row in environment.tasks.offered[:MAX_OFFERED_TASKS]]
    policies = [("random", "random"), *([("oracle", "oracle")] if environment.has_oracle else [])]
    if access.is_owner():
        policies += [(f"base: {spec.model.name}", spec.model.name)]
        policies += [(run_label(store), store.id) for store in all_stores() if store.adapter.exists()]
    actions = describe_actions(environment.actions.schema).partition(":")[2].strip()
    about = render("about.html", environment=environment, spec=spec, actions=actions)
    return (about, gr.update(choices=tasks, value=json.dumps(game.start.task.arguments)), gr.update(choices=policies))


def _start(own: games.Seat, task: str | None, seed: float | None, *values: Any) -> tuple[Any, ...]:
    spec = form.read(*values)
    if seed is not None and (not 0 <= seed < 2**63 or seed != int(seed)):
        raise EnvlabError("The seed must be a whole number, 0 or more.")
    elsewhere = own.game is not None and own.game.spec.env != spec.env
    own.release()
    games.require_room()
    task, number = "" if elsewhere else task or "", None if seed is None else int(seed)
    own.game = Game(spec, task, number, offered_only=not access.is_owner())
    return *_opening(own.game), *_view(own.game)


def reset(request: gr.Request, task: str | None, seed: float | None, *values: Any) -> tuple[Any, ...]:
    with games.seat(request) as own:
        return _start(own, task, seed, *values)


def open_tab(request: gr.Request, task: str | None, seed: float | None, *values: Any) -> tuple[Any, ...]:
    """Opening the tab starts an episode, unless one of this environment is under way."""
    with games.seat(request) as own:
        if own.game and own.game.spec.env == form.read(*values).env:
            return (gr.skip(),) * 6
        return _start(own, task, seed, *values)


def step(request: gr.Request, event: gr.EventData) -> tuple[str, str, str]:
    with games.seat(request) as own:
        if own.require_game().environment.runs_code:
            access.require_owner("run code")
        own.require_game().step(str(event.action))
        return _view(own.require_game())


def undo(request: gr.Request) -> tuple[str, str, str]:
    with games.seat(request) as own:
        own.require_game().undo()
        return _view(own.require_game())


def one_turn(request: gr.Request, policy: str | None) -> tuple[str, str, str]:
    with games.seat(request) as own:
        if (policy := (policy or "random").strip()) not in ("random", "oracle"):
            access.require_owner("load a model")
        own.require_game().let_play(policy)
        return _view(own.require_game())


def to_the_end(request: gr.Request, policy: str | None) -> Iterator[tuple[str, str, str]]:
    while (view := one_turn(request, policy))[2]:
        yield view
    yield view


def save(request: gr.Request) -> str:
    with games.seat(request) as own:
        game = own.require_game()
        if not game.is_over:
            raise EnvlabError("Play the episode to its end first.")
        count = save_demonstration(read_source(game.spec.env.source).name, game.episode)
    return message(
        f"Saved, {count} in all. With `sft.teacher` set to play, a run imitates those that succeeded.", "pass"
    )


def prompt(request: gr.Request, wanted: bool) -> Any:
    if not wanted:
        return gr.skip()
    with games.seat(request) as own:
        try:
            return render("log.html", log=own.require_game().prompt(with_tokenizer=access.is_owner()))
        except EnvlabError as error:
            return message(str(error), "fail")


def build(page: Page, tab: gr.Tab) -> None:
    notice = panel()
    lead = panel(message("Connecting. Press Reset to start an episode."), "play-lead")
    about = panel(elem_id="about")
    with gr.Row():
        with gr.Column(scale=3):
            episode = panel(elem_id="transcript")
        with gr.Column(scale=2):
            action = panel(elem_id="action-form", script=FORM_SCRIPT)
            with gr.Group():
                with gr.Row():
                    task = gr.Dropdown(label="Task", allow_custom_value=True, interactive=True, scale=2, min_width=150)
                    seed = gr.Number(0, label="Seed", min_width=80)
                with gr.Row():
                    again = gr.Button("Reset", min_width=80)
                    back = gr.Button("Undo", min_width=80)
                    keep = gr.Button("Save to teach", min_width=130)
            saved = panel(elem_id="saved")
            with gr.Group():
                policy = gr.Dropdown(["random"], label="Let a policy play", allow_custom_value=True, interactive=True)
                with gr.Row():
                    once = gr.Button("One turn", min_width=80)
                    rest = gr.Button("To the end", min_width=80)
    with gr.Accordion("The exact prompt that a model would see", open=False) as fold:
        exact = panel(message("Loading the tokenizer…"), "prompt")
    unfolded = gr.State(False)

    view, inputs = [lead, episode, action], [task, seed, *page.form.inputs]
    busy = {"show_progress": "minimal", "show_progress_on": lead}
    wire([tab.select], open_tab, inputs, [about, task, policy, *view], notice, **busy)
    wire([again.click], reset, inputs, [about, task, policy, *view], notice, **busy)
    wire([action.submit], step, [], view, notice)
    wire([keep.click], save, [], [saved], notice, owner="save an episode")
    page.owners_only.append(keep)
    listen([episode.change], lambda: "", [], [saved])
    wire([back.click], undo, [], view, notice)
    wire([once.click], one_turn, [policy], view, notice, **busy)
    wire([rest.click], to_the_end, [policy], view, notice, **busy)
    listen([page.form.source.change], lambda: gr.update(choices=[], value=None), [], [task])
    listen([fold.expand], lambda: True, [], [unfolded])
    listen([fold.collapse], lambda: False, [], [unfolded])
    listen([unfolded.change, episode.change], prompt, [unfolded], [exact], trigger_mode="always_last")
