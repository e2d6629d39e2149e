"""The rules of `office`: run code on the episode's folder, then submit an answer or a file."""

import base64
import random
from functools import lru_cache
from typing import Any, Self

from openenv.core.env_server import State

from envs.bundled.base import BundledEnvironment, RewardParts
from envs.bundled.office import sandbox
from envs.bundled.office.grading import answer_is_right, file_is_right
from envs.bundled.office.kinds import KINDS
from envs.bundled.office.models import OfficeAction, OfficeObservation
from envs.bundled.office.tasks import OfficeTask, TaskBuilder
from envs.core.spec import EnvSpec

MAX_TURNS = 5
TURN_COST = -0.01
MISTAKE_PENALTY = -0.05
# What the policy is told about a file of each family.
LAYOUTS = {
    "xlsx": "One sheet, with the columns Item, Units and Buyer.",
    "docx": "Headings with a paragraph each, and one table.",
    "pptx": "Slides with a title and a point each.",
}


class OfficeEnvironment(BundledEnvironment):
    """A task is a generated file, with a question about it or a change to make. The episode's folder is in memory."""

    name = "office"
    goal = "Do the task on an office file. Run Python first, with openpyxl, docx or pptx. Then submit."
    action_type = OfficeAction
    observation_type = OfficeObservation
    families = tuple(LAYOUTS)
    other_arguments = ("kind",)
    runs_code = True
    waits = True

    def __init__(self) -> None:
        super().__init__()
        self._files: sandbox.Files = {}  # `state` may be asked for before the first reset.

    @classmethod
    def configured(cls, spec: EnvSpec) -> type[Self]:
        sandbox.require()
        return super().configured(spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> OfficeTask:
        kind = arguments.get("kind") or rng.choice([kind for kind in KINDS if kind.startswith(family)])
        if kind not in KINDS:
            raise ValueError(f"`kind` must be one of {', '.join(KINDS)}, not {kind!r}.")
        return _build_task(kind, rng.random(), split)

    def start(self, task: OfficeTask) -> None:
        self._task = task
        self._files = {task.file: task.file_bytes}
        self._last_code: str | None = None
        self._output: str | None = None

    def play(self, action: OfficeAction) -> RewardParts:
        parts = {"result": 0.0, "cost": TURN_COST, "mistake": 0.0}
        if action.code is not None:
            result = sandbox.run(action.code, self._files)
            self._last_code = action.code
            self._files = result.files
            self._output = result.output or "(no output)"
            if result.failed:
                parts["mistake"] = MISTAKE_PENALTY
        elif refusal := self._refusal(action):
            self._output = refusal
            parts["mistake"] = MISTAKE_PENALTY
        else:
            parts["result"] = float(self._is_right(action))
            self._output = None
            self.done = True
        if self.state.step_count >= MAX_TURNS:
            self.done = True
        return parts

    def observe(self) -> dict[str, Any]:
        task = self._task
        return {
            "task": f"{task.file}: {LAYOUTS[task.family]} {task.instruction}",
            "files": list(self._files),
            "output": self._output,
        }

    def oracle_action(self) -> dict[str, Any]:
        task = self._task
        if self._last_code != task.oracle_code:
            return {"action_type": "run_python", "code": task.oracle_code}
        if task.answer is None:
            return {"action_type": "submit_file", "path": task.file}
        return {"action_type": "submit_answer", "answer": task.answer}

    @property
    def state(self) -> State:
        """OpenEnv's state, with the folder's `files` in base64. The dashboard's Play tab offers them for download."""
        files = {name: base64.b64encode(data).decode() for name, data in self._files.items()}
        return super().state.model_copy(update={"files": files})

    def _refusal(self, submission: OfficeAction) -> str | None:
        """Why a submission is not graded, if it is not. The episode then goes on."""
        if self._last_code is None:
            return "Run Python at least once before you submit."
        if submission.path is not None and submission.path not in self._files:
            return "There is no such file."
        return None

    def _is_right(self, submission: OfficeAction) -> bool:
        if submission.path is None:
            return answer_is_right(self._task, submission.answer or "")
        return file_is_right(self._task, self._files[submission.path])


@lru_cache(256)
def _build_task(kind: str, seed: float, split: str) -> OfficeTask:
    """Builds a task once for all episodes of a group, since writing its file is most of the time of a reset."""
    family = kind.partition("_")[0]
    return KINDS[kind](TaskBuilder(family, random.Random(seed), split))


ENVIRONMENT = OfficeEnvironment
