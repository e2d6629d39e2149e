"""The episodes that SFT imitates: played by a teacher on training tasks, read from a file, or saved in Play."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from envs.core.errors import EnvlabError
from envs.core.policy import Start
from envs.core.records import Episode, canonical
from envs.core.scoring import FULL_MARKS, is_success
from envs.core.seeds import FIRST_HELD_OUT_SEED, derive
from envs.play.environment import Environment
from envs.play.episode import play
from training.pipeline.policies import make_policy
from training.spec.run_spec import RunSpec
from training.store.home import home
from training.store.run_folder import write_atomically

TEACHER_TEMPERATURE = 0.7


def teacher_episodes(environment: Environment, spec: RunSpec, watch: Callable[[int], None]) -> list[Episode]:
    """Up to `sft.episodes` episodes of `sft.teacher`, none of them on a held-out task."""
    teacher = spec.sft.teacher or ""
    if spec.sft.teacher_is_file:
        return _without_held_out(read_episodes(Path(teacher)), environment)[: spec.sft.episodes]
    starts = []
    for index in range(spec.sft.episodes):
        task = environment.tasks.training(f"teacher {spec.seed}", index)
        starts.append(Start(task, seed=index, group=index))
    return play(environment, make_policy(teacher, environment, spec, TEACHER_TEMPERATURE), starts, watch)


def _threshold(spec: RunSpec) -> float:
    return FULL_MARKS if spec.eval.success is None else spec.eval.success


def is_worth_imitating(episode: Episode, spec: RunSpec) -> bool:
    return is_success(episode, _threshold(spec)) and bool(episode.actions)


def successes(episodes: list[Episode], spec: RunSpec) -> list[Episode]:
    """The episodes that reach `eval.success`. Raises `EnvlabError` if there are none."""
    kept = [episode for episode in episodes if is_worth_imitating(episode, spec)]
    if not kept:
        best = max((episode.score for episode in episodes if episode.score is not None), default=None)
        raise EnvlabError(
            f"None of the teacher's {len(episodes)} episodes on training tasks reached `eval.success` "
            f"({_threshold(spec):g}); the best scored {best}. Lower that, or choose another `sft.teacher`."
        )
    return kept


def demonstrations_path(source: str) -> Path:
    """The file in which Play saves episodes of an environment."""
    return home() / ".demonstrations" / f"{derive(source):x}.jsonl"


def read_demonstrations(source: str) -> list[Episode]:
    path = demonstrations_path(source)
    return read_episodes(path) if path.exists() else []


def write_demonstrations(source: str, episodes: list[Episode]) -> None:
    path = demonstrations_path(source)
    lines = dict.fromkeys(f"{episode.model_dump_json()}\n" for episode in episodes)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, "".join(lines))
    except OSError as error:
        raise EnvlabError(f"Cannot write to {path.parent}: {error.strerror}.") from None


def save_demonstration(source: str, episode: Episode) -> None:
    """Adds an episode to the environment's demonstrations, unless it is among them."""
    write_demonstrations(source, [*read_demonstrations(source), episode])


def read_episodes(path: Path) -> list[Episode]:
    """Reads a JSON Lines file with one episode a line."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise EnvlabError(
            f"Cannot read the teacher's episodes in {path}. `sft.teacher` is oracle, an endpoint, a JSON Lines file, "
            "or play once an episode has been saved there."
        ) from error
    episodes = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            episodes.append(Episode.model_validate_json(line))
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise EnvlabError(f"{path.name}, row {number}: it is not an episode ({reason}).") from None
    return episodes


def _without_held_out(episodes: list[Episode], environment: Environment) -> list[Episode]:
    """Drops the episodes whose seed, split or reset arguments are those of a held-out task."""
    test_rows = {canonical(row) for row in environment.tasks.test_rows}
    train_rows = {canonical(row) for row in environment.tasks.train_rows}
    held_out_rows = test_rows - train_rows

    def is_held_out(episode: Episode) -> bool:
        seed = episode.reset.get("seed")
        if isinstance(seed, int) and seed >= FIRST_HELD_OUT_SEED:
            return True
        if episode.reset.get("split") == "test":
            return True
        without_seed = {key: value for key, value in episode.reset.items() if key != "seed"}
        return canonical(without_seed) in held_out_rows or canonical(episode.reset) in held_out_rows

    return [episode for episode in episodes if not is_held_out(episode)]
