"""The kinds of task. Each works out its reference from plain content, apart from the oracle's code."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from envs.bundled.base import read_content, side

OPEN = {
    "xlsx": "import openpyxl\nb = openpyxl.load_workbook({0!r})\ns = b.active\n",
    "docx": "import docx\nb = docx.Document({0!r})\n",
    "pptx": "import pptx\nb = pptx.Presentation({0!r})\n",
}
ROWS = "list(s.values)[1:]"


@dataclass(frozen=True)
class Job:
    """A question has an `answer`; a modification has the `wanted` content."""

    family: str
    file: str
    content: Any
    task: str
    code: str
    answer: str | None = None
    wanted: Any = None

    def __deepcopy__(self, memo: object) -> Self:
        return self


@cache
def _words(split: str) -> dict[str, list[str]]:
    return {name: side(words, split) for name, words in read_content(__file__, "words.toml").items()}


class Desk:
    """One file's content, with a copy to change into the reference."""

    def __init__(self, family: str, rng: random.Random, split: str) -> None:
        self.family, self.rng, self.words = family, rng, _words(split)
        self.file = f"{self.word('files')}.{family}"
        self.spare, *self.topics = rng.sample(self.words["topics"], rng.randint(4, 10))
        self.content = {"xlsx": self._sheets, "docx": self._text, "pptx": self._slides}[family]()
        self.wanted = copy.deepcopy(self.content)

    def word(self, kind: str) -> str:
        return self.rng.choice(self.words[kind])

    def remark(self, topic: str) -> str:
        return f"{topic} {self.word('remarks')}."

    def _sheets(self) -> Any:
        goods = self.rng.sample(self.words["goods"], self.rng.randint(4, 10))
        units = self.rng.sample(range(1, 500), len(goods))
        rows = [[good, count, self.word("people")] for good, count in zip(goods, units, strict=True)]
        if [row[1] for row in rows] == sorted(units):
            rows.reverse()  # Or sorting would be done already.
        return {"Stock": [["Item", "Units", "Buyer"], *rows]}

    def _text(self) -> Any:
        sections = [[["Heading 1", topic], ["Normal", self.remark(topic)]] for topic in self.topics]
        table = [[topic, self.word("people")] for topic in self.topics]
        return {"paragraphs": [paragraph for section in sections for paragraph in section], "table": table}

    def _slides(self) -> Any:
        return [{"title": topic, "points": [self.remark(topic)], "notes": ""} for topic in self.topics]

    @property
    def rows(self) -> list[list[Any]]:
        return self.content["Stock"][1:]

    def place(self) -> int:
        return self.rng.randrange(len(self.rows if self.family == "xlsx" else self.topics))

    def ask(self, question: str, expression: str, answer: object) -> Job:
        code = f"{OPEN[self.family].format(self.file)}print({expression})"
        return Job(self.family, self.file, self.content, f"{question} Submit the answer alone.", code, str(answer))

    def change(self, request: str, statements: str) -> Job:
        code = f"{OPEN[self.family].format(self.file)}{statements}\nb.save({self.file!r})"
        return Job(self.family, self.file, self.content, f"{request} Submit the file.", code, wanted=self.wanted)


KINDS: dict[str, Callable[[Desk], Job]] = {}


def kind(make: Callable[[Desk], Job]) -> None:
    """Registers a kind under its function's name, which begins with its family."""
    KINDS[make.__name__] = make


@kind
def xlsx_total(desk: Desk) -> Job:
    return desk.ask("What is the total of Units?", f"sum(r[1] for r in {ROWS})", sum(row[1] for row in desk.rows))


@kind
def xlsx_largest(desk: Desk) -> Job:
    item = max(desk.rows, key=lambda row: row[1])[0]
    return desk.ask("Which Item has the most Units?", f"max({ROWS}, key=lambda r: r[1])[0]", item)


@kind
def xlsx_cell(desk: Desk) -> Job:
    place = desk.place()
    return desk.ask(f"What is in cell B{place + 2}?", f"s['B{place + 2}'].value", desk.rows[place][1])


@kind
def xlsx_lookup(desk: Desk) -> Job:
    item, units, _ = desk.rows[desk.place()]
    return desk.ask(f"How many Units of {item} are there?", f"next(r[1] for r in s.values if r[0] == {item!r})", units)


@kind
def xlsx_set_cell(desk: Desk) -> Job:
    place, units = desk.place(), desk.rng.randint(500, 999)
    desk.wanted["Stock"][place + 1][1] = units
    return desk.change(f"Set cell B{place + 2} to {units}.", f"s['B{place + 2}'] = {units}")


@kind
def xlsx_rename(desk: Desk) -> Job:
    desk.wanted = {desk.spare: desk.content["Stock"]}
    return desk.change(f"Rename the sheet to {desk.spare}.", f"s.title = {desk.spare!r}")


@kind
def xlsx_add_total(desk: Desk) -> Job:
    desk.wanted["Stock"].append(["Total", sum(row[1] for row in desk.rows)])
    request = "Add a last row with the word Total and the sum of Units, as a number."
    return desk.change(request, f"s.append(['Total', sum(r[1] for r in {ROWS})])")


@kind
def xlsx_sort(desk: Desk) -> Job:
    desk.wanted["Stock"][1:] = sorted(desk.rows, key=lambda row: row[1])
    code = f"rows = sorted({ROWS}, key=lambda r: r[1])\ns.delete_rows(2, len(rows))\nfor r in rows:\n    s.append(r)"
    return desk.change("Sort the rows by Units, smallest first.", code)


@kind
def docx_headings(desk: Desk) -> Job:
    count = "sum(p.style.name == 'Heading 1' for p in b.paragraphs)"
    return desk.ask("How many headings are there?", count, len(desk.topics))


@kind
def docx_owner(desk: Desk) -> Job:
    topic, owner = desk.content["table"][desk.place()]
    search = f"next(r.cells[1].text for r in b.tables[0].rows if r.cells[0].text == {topic!r})"
    return desk.ask(f"Who stands beside {topic} in the table?", search, owner)


@kind
def docx_append(desk: Desk) -> Job:
    text = desk.remark(desk.spare)
    desk.wanted["paragraphs"].append(["Normal", text])
    return desk.change(f"Add a last paragraph that says: {text}", f"b.add_paragraph({text!r})")


@kind
def docx_replace(desk: Desk) -> Job:
    old, new = desk.topics[desk.place()], desk.spare
    desk.wanted["paragraphs"] = [[style, text.replace(old, new)] for style, text in desk.content["paragraphs"]]
    code = f"for p in b.paragraphs:\n    p.text = p.text.replace({old!r}, {new!r})"
    return desk.change(f"Replace {old} with {new} everywhere but in the table.", code)


@kind
def docx_add_row(desk: Desk) -> Job:
    topic, owner = desk.spare, desk.word("people")
    desk.wanted["table"].append([topic, owner])
    code = f"c = b.tables[0].add_row().cells\nc[0].text, c[1].text = {topic!r}, {owner!r}"
    return desk.change(f"Add a row to the table, with {topic} and {owner}.", code)


@kind
def pptx_count(desk: Desk) -> Job:
    return desk.ask("How many slides are there?", "len(b.slides)", len(desk.topics))


@kind
def pptx_title(desk: Desk) -> Job:
    place = desk.place()
    question = f"What is the title of slide {place + 1}?"
    return desk.ask(question, f"b.slides[{place + 1} - 1].shapes.title.text", desk.topics[place])


@kind
def pptx_retitle(desk: Desk) -> Job:
    place = desk.place()
    desk.wanted[place]["title"] = desk.spare
    code = f"b.slides[{place + 1} - 1].shapes.title.text = {desk.spare!r}"
    return desk.change(f"Change the title of slide {place + 1} to {desk.spare}.", code)


@kind
def pptx_add_slide(desk: Desk) -> Job:
    desk.wanted.append({"title": desk.spare, "points": [], "notes": ""})
    code = f"b.slides.add_slide(b.slide_layouts[5]).shapes.title.text = {desk.spare!r}"
    return desk.change(f"Add a last slide with only the title {desk.spare}.", code)


@kind
def pptx_notes(desk: Desk) -> Job:
    place, text = desk.place(), desk.remark(desk.spare)
    desk.wanted[place]["notes"] = text
    code = f"b.slides[{place + 1} - 1].notes_slide.notes_text_frame.text = {text!r}"
    return desk.change(f"Set the speaker notes of slide {place + 1} to: {text}", code)
