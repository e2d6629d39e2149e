"""An office task, and the builder that generates its file from the words in `words.toml`."""

import copy
import random
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

from envs.bundled.content import in_split, read_content
from envs.bundled.office import documents

SHEET = "Stock"
MIN_ENTRIES = 4
MAX_ENTRIES = 10
MAX_UNITS = 499
# How the oracle's code begins. It calls the open file `b`, and a workbook's sheet `s`, to spend few tokens.
OPENING_CODE = {
    "xlsx": "import openpyxl\nb = openpyxl.load_workbook({file!r})\ns = b.active\n",
    "docx": "import docx\nb = docx.Document({file!r})\n",
    "pptx": "import pptx\nb = pptx.Presentation({file!r})\n",
}


@dataclass(frozen=True)
class OfficeTask:
    """A file and what to do with it. A question has an `answer`, and a modification has the `wanted` content.

    Content is plain data, in the forms that `documents` describes.
    """

    family: str
    file: str
    content: Any
    instruction: str
    oracle_code: str
    answer: str | None = None
    wanted: Any = None

    @cached_property
    def file_bytes(self) -> bytes:
        return documents.write(self.family, self.content)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes, so snapshots of an episode can share it.


@cache
def _words(split: str) -> dict[str, list[str]]:
    return {name: in_split(words, split) for name, words in read_content(__file__, "words.toml").items()}


class TaskBuilder:
    """Generates the `content` of one file. A function in `kinds` then makes a task of it.

    That function either calls `question`, or edits `wanted`, a copy of the content, and calls `modification`.
    """

    def __init__(self, family: str, rng: random.Random, split: str) -> None:
        self.family = family
        self.rng = rng
        self.words = _words(split)
        self.file = f"{self.word('files')}.{family}"
        topics = rng.sample(self.words["topics"], rng.randint(MIN_ENTRIES, MAX_ENTRIES))
        self.new_topic = topics[0]  # It is not in the file, so a modification can add it.
        self.topics = topics[1:]
        generate_content = {"xlsx": self._workbook, "docx": self._document, "pptx": self._deck}[family]
        self.content = generate_content()
        self.wanted = copy.deepcopy(self.content)

    @property
    def rows(self) -> list[list[Any]]:
        """A workbook's rows below the header, each an item, its units and its buyer."""
        return self.content[SHEET][1:]

    def word(self, category: str) -> str:
        return self.rng.choice(self.words[category])

    def remark(self, topic: str) -> str:
        return f"{topic} {self.word('remarks')}."

    def random_index(self) -> int:
        """The index of one of a workbook's `rows`, or of one of another file's `topics`."""
        return self.rng.randrange(len(self.rows if self.family == "xlsx" else self.topics))

    def question(self, text: str, expression: str, answer: object) -> OfficeTask:
        """A task that asks for `answer`. The oracle prints `expression` to find it."""
        code = f"{self._opening_code}print({expression})"
        instruction = f"{text} Submit the answer alone."
        return OfficeTask(self.family, self.file, self.content, instruction, code, answer=str(answer))

    def modification(self, text: str, statements: str) -> OfficeTask:
        """A task that asks for the content in `wanted`. The oracle runs `statements` to make it."""
        code = f"{self._opening_code}{statements}\nb.save({self.file!r})"
        instruction = f"{text} Submit the file."
        return OfficeTask(self.family, self.file, self.content, instruction, code, wanted=self.wanted)

    @property
    def _opening_code(self) -> str:
        return OPENING_CODE[self.family].format(file=self.file)

    def _workbook(self) -> Any:
        goods = self.rng.sample(self.words["goods"], self.rng.randint(MIN_ENTRIES, MAX_ENTRIES))
        units = self.rng.sample(range(1, MAX_UNITS + 1), len(goods))
        rows = [[good, count, self.word("people")] for good, count in zip(goods, units, strict=True)]
        if units == sorted(units):
            rows.reverse()  # Otherwise a task to sort them would be done already.
        return {SHEET: [["Item", "Units", "Buyer"], *rows]}

    def _document(self) -> Any:
        paragraphs = []
        for topic in self.topics:
            paragraphs.append(["Heading 1", topic])
            paragraphs.append(["Normal", self.remark(topic)])
        table = [[topic, self.word("people")] for topic in self.topics]
        return {"paragraphs": paragraphs, "table": table}

    def _deck(self) -> Any:
        return [{"title": topic, "points": [self.remark(topic)], "notes": ""} for topic in self.topics]
