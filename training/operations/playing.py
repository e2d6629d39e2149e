"""What the Play tab shows of a `Game`, and saving a played episode for SFT."""

from dataclasses import dataclass
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.records import Episode, score
from envs.core.scoring import is_success
from envs.core.seeds import derive
from envs.core.spec import Reduce
from envs.sources.address import read_source
from training.pipeline import teacher
from training.pipeline.play import Game
from training.prompts.describe import describe_actions
from training.spec.run_spec import RunSpec


@dataclass(frozen=True)
class GameOverview:
    """What stays the same through an episode. A task is given by its reset arguments."""

    goal: str
    actions: str  # the action schema in words, as the model's prompt has it
    task: dict[str, Any]
    offered_tasks: list[dict[str, Any]]
    has_oracle: bool


@dataclass(frozen=True)
class GameView:
    """An episode as it stands after the latest turn."""

    environment: str
    episode: Episode
    reduce: Reduce
    score_so_far: float | None
    is_over: bool
    succeeded: bool
    action_schema: dict[str, Any] | None  # for the next turn, if there is one
    files: dict[str, str]  # downloads by name, in base64
    notice: str
    rendering: str | None  # the environment's own picture of its state, for the macro `rendering`
    reward_meanings: dict[str, str]  # what each part of the reward pays for


def describe_game(game: Game) -> GameOverview:
    environment = game.environment
    # The description opens with an instruction to the model, which ends at the first colon.
    _, _, actions = describe_actions(environment.actions.schema).partition(":")
    return GameOverview(
        goal=game.spec.prompt.goal or environment.goal,
        actions=actions.strip(),
        task=game.start.task.arguments,
        offered_tasks=environment.tasks.offered,
        has_oracle=environment.has_oracle,
    )


def view_game(game: Game) -> GameView:
    episode = game.episode
    reduce = game.spec.reward.reduce
    threshold = game.spec.eval.success
    return GameView(
        environment=game.environment.name,
        episode=episode,
        reduce=reduce,
        score_so_far=score(episode.turns, reduce),
        is_over=game.is_over,
        succeeded=game.is_over and threshold is not None and is_success(episode, threshold),
        action_schema=None if game.is_over else game.environment.actions.schema_at(game.live.observation),
        files=game.files,
        notice=game.notice,
        rendering=game.rendering,
        reward_meanings=game.environment.reward_meanings,
    )


@dataclass(frozen=True)
class Demonstration:
    """An episode that was saved in Play. A run imitates it only if it succeeded."""

    id: str
    task: str
    turns: int
    score: float | None
    succeeded: bool

    @classmethod
    def of(cls, episode: Episode, spec: RunSpec) -> "Demonstration":
        identifier = f"{derive(episode.model_dump_json()):x}"
        return cls(
            identifier, episode.task, len(episode.turns), episode.score, teacher.is_worth_imitating(episode, spec)
        )


def save_game(game: Game) -> Demonstration:
    if not game.is_over:
        raise EnvlabError("Play the episode to its end first.")
    teacher.save_demonstration(read_source(game.spec.env.source).name, game.episode)
    return Demonstration.of(game.episode, game.spec)


def list_demonstrations(spec: RunSpec) -> list[Demonstration]:
    return [Demonstration.of(each, spec) for each in teacher.read_demonstrations(read_source(spec.env.source).name)]


def remove_demonstration(spec: RunSpec, identifier: str) -> None:
    source = read_source(spec.env.source).name
    kept = [each for each in teacher.read_demonstrations(source) if Demonstration.of(each, spec).id != identifier]
    teacher.write_demonstrations(source, kept)
