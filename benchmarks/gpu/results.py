"""What the checks find, and the report that is printed and written as they go."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from training.store.run_folder import write_atomically

# "measured" is a figure with no right value. "skipped" is for what this machine does not have.
Status = Literal["passed", "failed", "measured", "skipped"]


@dataclass(frozen=True)
class Result:
    name: str
    status: Status
    summary: str
    figures: dict[str, Any] = field(default_factory=dict)
    check: str = ""
    device: str = ""  # the one that the check's process computed on, if it lived to say so


Reporter = Callable[[Result], object]


def judged(is_right: bool) -> Status:
    return "passed" if is_right else "failed"


def append_result(path: Path, result: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def read_results(path: Path) -> list[Result]:
    """Leaves out a last line that is still being written, or whose writer died."""
    *lines, _ = path.read_text("utf-8").split("\n")
    return [Result(**json.loads(line)) for line in lines]


class Report:
    """Prints each result as a row of a Markdown table, and keeps a JSON file of all so far."""

    def __init__(self, path: Path, about: dict[str, Any], left_out: Sequence[str] = ()) -> None:
        self.path = path
        self.about = about
        self.left_out = left_out  # the checks that were not asked for
        self.results: list[Result] = []
        self.seconds: dict[str, float] = {}  # of each check that has ended
        self.is_finished = False
        self._write()
        print("| Check | Of | Result | Found |\n|---|---|---|---|", flush=True)

    @property
    def failed(self) -> list[str]:
        return self._checks_with("failed")

    @property
    def has_passed_on_cuda(self) -> bool:
        """Whether every check ran, and none failed. Only what the machine does not have may have been skipped."""
        is_on_cuda = {result.device for result in self.results} == {"cuda"}
        return self.is_finished and is_on_cuda and not self.failed and not self.left_out

    def add(self, result: Result) -> None:
        self.results.append(result)
        self._write()
        summary = " ".join(result.summary.split()).replace("|", "\\|")
        print(f"| {result.check} | {result.name} | {result.status} | {summary} |", flush=True)

    def finish(self) -> None:
        self.is_finished = True
        self._write()
        print(f"\n{self.verdict()}", flush=True)

    def verdict(self) -> str:
        if not self.is_finished:
            return "Not finished."
        if self.failed:
            sentences = [f"Failed: {', '.join(self.failed)}."]
        else:
            sentences = ["CUDA passed." if self.has_passed_on_cuda else "Nothing failed."]
        if skipped := self._checks_with("skipped"):
            sentences.append(f"Skipped: {', '.join(skipped)}.")
        if self.left_out:
            sentences.append(f"Not asked for: {', '.join(self.left_out)}.")
        if any(result.device == "cpu" for result in self.results):
            sentences.append("This ran on a CPU, and says nothing about CUDA.")
        return " ".join(sentences)

    def _checks_with(self, status: Status) -> list[str]:
        return list(dict.fromkeys(result.check for result in self.results if result.status == status))

    def _write(self) -> None:
        content = {
            "verdict": self.verdict(),
            "cuda_passed": self.has_passed_on_cuda,
            **self.about,
            "seconds": self.seconds,
            "results": [asdict(result) for result in self.results],
        }
        # JSON has no NaN or infinity, which a broken gradient would give.
        finite = json.loads(json.dumps(content), parse_constant=lambda name: None)
        write_atomically(self.path, json.dumps(finite, indent=2) + "\n")
