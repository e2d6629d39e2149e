"""The rules: run code on the episode's folder, then submit an answer or a file."""

import base64
import random
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

from openenv.core.env_server import State
from pydantic import Field

from envs.bundled.actions import TaggedAction
from envs.bundled.base import BundledEnvironment, PaidObservation, Parts
from envs.bundled.office import documents, sandbox
from envs.bundled.office.grading import answer_is_right, file_is_right
from envs.bundled.office.jobs import KINDS, Desk, Job
from envs.core.spec import EnvSpec

MAX_TURNS = 5
STEP_COST = -0.01
MISTAKE = -0.05
LAYOUTS = {
    "xlsx": "One sheet, with the columns Item, Units and Buyer.",
    "docx": "Headings with a paragraph each, and one table.",
    "pptx": "Slides with a title and a point each.",
}


class OfficeAction(TaggedAction):
    fields_of: ClassVar = {"run_python": ("code",), "submit_answer": ("answer",), "submit_file": ("path",)}

    action_type: Literal["run_python", "submit_answer", "submit_file"]
    code: str | None = Field(default=None, max_length=20_000)
    answer: str | None = Field(default=None, max_length=20_000)
    path: str | None = None


class OfficeObservation(PaidObservation):
    task: str = ""
    files: list[str] = Field(default_factory=list, description="What the episode's folder holds")
    output: str | None = Field(default=None, description="What the last action printed")


@lru_cache(256)
def _prepared(kind: str, draw: float, split: str) -> tuple[Job, bytes]:
    """The members of a group share one task, and writing its file takes longer than the rest of a reset."""
    family = kind.partition("_")[0]
    job = KINDS[kind](Desk(family, random.Random(draw), split))
    return job, documents.write(family, job.content)


class OfficeEnvironment(BundledEnvironment):
    name = "office"
    goal = "Do the task on an office file. Run Python first, with openpyxl, docx or pptx. Then submit."
    action_type = OfficeAction
    observation_type = OfficeObservation
    families = tuple(LAYOUTS)
    other_arguments = ("kind",)
    runs_code = waits = True

    _files: sandbox.Files = {}  # noqa: RUF012 - replaced as a whole, and never changed

    @classmethod
    def configured(cls, spec: EnvSpec) -> type[Self]:
        sandbox.require()
        return super().configured(spec)

    def generate(self, family: str, rng: random.Random, split: str, arguments: dict[str, Any]) -> tuple[Job, bytes]:
        kind = arguments.get("kind") or rng.choice([kind for kind in KINDS if kind.startswith(family)])
        if kind not in KINDS:
            raise ValueError(f"`kind` must be one of {', '.join(KINDS)}, not {kind!r}.")
        return _prepared(kind, rng.random(), split)

    def start(self, task: tuple[Job, bytes]) -> None:
        self._job, self._original = task
        self._files, self._ran, self._last_code = {self._job.file: self._original}, False, ""
        self._output: str | None = None

    def play(self, action: OfficeAction) -> Parts:
        right, mistake = False, True
        if action.code is not None:
            result = sandbox.run(action.code, self._files)
            self._files, self._output, mistake = result.files, result.output or "(no output)", result.failed
            self._ran, self._last_code = True, action.code
        elif not self._ran:
            self._output = "Run Python at least once before you submit."
        elif action.path is not None and action.path not in self._files:
            self._output = "There is no such file."
        else:
            self._output, self.over, mistake, right = None, True, False, self._is_right(action)
        self.over = self.over or self.state.step_count >= MAX_TURNS
        return {"result": float(right), "cost": STEP_COST, "mistake": MISTAKE if mistake else 0.0}

    def _is_right(self, action: OfficeAction) -> bool:
        if action.path is None:
            return answer_is_right(self._job, action.answer or "")
        return self._files[action.path] != self._original and file_is_right(self._job, self._files[action.path])

    def observe(self) -> dict[str, Any]:
        job = self._job
        return {
            "task": f"{job.file}: {LAYOUTS[job.family]} {job.task}",
            "files": list(self._files),
            "output": self._output,
        }

    def oracle_action(self) -> dict[str, Any]:
        job = self._job
        if self._last_code != job.code:
            return {"action_type": "run_python", "code": job.code}
        if job.answer is None:
            return {"action_type": "submit_file", "path": job.file}
        return {"action_type": "submit_answer", "answer": job.answer}

    @property
    def state(self) -> State:
        """Play offers `files` for download."""
        files = {name: base64.b64encode(data).decode() for name, data in self._files.items()}
        return self._state.model_copy(update={"files": files})


ENVIRONMENT = OfficeEnvironment
