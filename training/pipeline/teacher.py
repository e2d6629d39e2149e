"""Episodes to imitate: played by a teacher on training tasks, or saved from Play."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from envs.core.errors import EnvlabError
from envs.core.records import Episode, canonical
from envs.core.scoring import FULL_MARKS, is_success
from envs.core.seeds import FIRST_HELD_OUT_SEED, derive
from envs.play.environment import Environment
from envs.play.episode import Start, play
from training.pipeline.policies import make_policy
from training.spec.run_spec import RunSpec
from training.store.home import home

TEACHER_TEMPERATURE = 0.7


def demonstrations(source: str) -> Path:
    """Where Play saves episodes of an environment."""
    return home() / ".demonstrations" / f"{derive(source):x}.jsonl"


def save_demonstration(source: str, episode: Episode) -> int:
    """Returns how many are saved."""
    path = demonstrations(source)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = dict.fromkeys(
        [*(path.read_text("utf-8").split("\n")[:-1] if path.exists() else []), episode.model_dump_json()]
    )
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return len(lines)


def read_episodes(path: Path) -> list[Episode]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise EnvlabError(
            f"Cannot read the teacher's episodes in {path}. `sft.teacher` is oracle, an endpoint, a JSON Lines file, "
            "or play once an episode has been saved there."
        ) from error
    episodes = []
    for number, line in enumerate(lines, 1):
        try:
            episodes += [Episode.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise EnvlabError(
                f"{path.name}, row {number}: it is not an episode ({error.errors()[0]['msg']})."
            ) from None
    return episodes


def teach(environment: Environment, spec: RunSpec, watch: Callable[[int], None]) -> list[Episode]:
    teacher, tasks = spec.sft.teacher or "", environment.tasks
    if not spec.sft.teacher_is_file:
        starts = [Start(tasks.training(f"teacher {spec.seed}", n), seed=n, group=n) for n in range(spec.sft.episodes)]
        return play(environment, make_policy(teacher, environment, spec, TEACHER_TEMPERATURE), starts, watch)
    own_rows = set(map(canonical, tasks.test_rows)) - set(map(canonical, tasks.train_rows))

    def is_held_out(episode: Episode) -> bool:
        arguments = {key: value for key, value in episode.reset.items() if key != "seed"}
        seed = episode.reset.get("seed")
        by_seed = isinstance(seed, int) and seed >= FIRST_HELD_OUT_SEED
        return (
            by_seed
            or episode.reset.get("split") == "test"
            or bool({canonical(arguments), canonical(episode.reset)} & own_rows)
        )

    return [episode for episode in read_episodes(Path(teacher)) if not is_held_out(episode)][: spec.sft.episodes]


def successes(episodes: list[Episode], spec: RunSpec) -> list[Episode]:
    threshold = FULL_MARKS if spec.eval.success is None else spec.eval.success
    kept = [episode for episode in episodes if is_success(episode, threshold) and episode.actions]
    if not kept:
        best = max((episode.score for episode in episodes if episode.score is not None), default=None)
        raise EnvlabError(
            f"None of the teacher's {len(episodes)} episodes on training tasks reached `eval.success` "
            f"({threshold:g}); the best scored {best}. Lower that, or choose another `sft.teacher`."
        )
    return kept
