"""What all checks share: the model's shape, the settings, and a scratch folder."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from benchmarks.gpu.results import Result, read_results
from envs.core.errors import EnvlabError
from training import RunSpec, make_spec
from training.spec.settings import read_assignments

SHAPES = Path(__file__).with_name("shapes")
# No environment is played, and a bundled one's name would bring its recipe.
DEFAULTS = {"env.source": "unused", "train.credit": "episode", "train.warmup_steps": 0}
# In fp32, as on a T4, a 4-bit preset's card would take minutes for a whole step.
FOR_4_BIT = {"train.tasks_per_step": 1}
FOR_CPU = {
    "preset": "cpu",
    "train.tasks_per_step": 2,
    "train.group_size": 4,
    "train.batch_tokens": 256,
    "train.cache_gigabytes": 0.05,
    "prompt.max_tokens": 224,
    "actions.max_tokens": 32,
}


class Setup(BaseModel):
    device: Literal["cuda", "cpu"]
    shape: Path  # a model's config.json
    assignments: list[str]  # the user's, as KEY=VALUE
    scratch: Path

    @property
    def model_folder(self) -> Path:
        return self.scratch / "model"

    def spec(self, settings: dict[str, Any] | None = None) -> RunSpec:
        """The spec for a check, whose own `settings` win over the user's."""
        own = {"model.name": str(self.model_folder), "train.backend": "transformers"}
        return make_spec(users_settings(self.device, self.assignments), own, settings or {})

    def results_of(self, check: str) -> list[Result]:
        """Those of an earlier check, if it has run."""
        path = self.scratch / f"{check}.jsonl"
        return read_results(path) if path.exists() else []


def users_settings(device: str, assignments: list[str]) -> dict[str, Any]:
    given = read_assignments(assignments)
    if device == "cpu":
        return DEFAULTS | FOR_CPU | given
    is_4_bit = make_spec(DEFAULTS, given).model.precision == "4bit"
    return DEFAULTS | (FOR_4_BIT if is_4_bit else {}) | given


def find_shape(name: str) -> Path:
    """Returns the config of a model whose shape is kept here, or that is given as its folder or its config.json."""
    for path in (Path(name), Path(name, "config.json"), SHAPES / f"{Path(name).name}.json"):
        if path.is_file():
            return path.resolve()
    kept = ", ".join(sorted(path.stem for path in SHAPES.glob("*.json")))
    raise EnvlabError(f"The shape of `{name}` is not known. Give `--shape` a model's config.json, or one of {kept}.")
