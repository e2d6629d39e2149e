"""Reads a table that is an environment by itself: each row is a prompt, perhaps with an answer or a label."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from envs.core.assumptions import Assumption
from envs.core.records import Observation
from envs.core.spec import PlaySpec
from envs.tables.answers import final_answer
from envs.tables.chats import as_chat, chat_fault
from envs.tables.records import DataError, Row, Sheet, plain_name, tidy
from envs.tables.splits import Split, describe_split, labelled_rows, limit_rows, split_rows
from envs.tables.table import Column, read_table
from envs.tables.task_rows import typed_column

PROMPT_TITLES = ("messages", "question", "problem", "query", "instruction", "input", "text")
PROMPT = Column("prompt", PROMPT_TITLES, need="required")
ANSWER = Column("answer", ("answers", "ground_truth", "solution", "target"))
LABEL = Column("label", ("category", "intent", "class"))
MAX_LABELS = 1000
MAX_NAMED_COLUMNS = 12


@dataclass(frozen=True)
class PromptRow:
    observation: Observation
    columns: dict[str, Any]  # for reward functions, by envlab's names and by the file's titles
    answers: list[str]  # any of them is right; empty if reward functions grade the reply


@dataclass(frozen=True)
class PromptTable:
    rows: list[PromptRow]
    split: Split
    labels: list[str]  # empty if the reply is free text
    assumptions: list[Assumption]


def read_prompts(source: str, spec: PlaySpec) -> PromptTable:
    shown = list(dict.fromkeys(path.partition(".")[0] for path in spec.named_fields))
    prompt = replace(PROMPT, need="optional") if shown else PROMPT
    sheet = read_table(source, [prompt, ANSWER, LABEL], spec.env, keep_others=True, keeps_titles=True)
    graded_by = _graded_column(source, sheet, spec)
    if graded_by:
        sheet = labelled_rows(sheet, graded_by, lambda row: bool(_answers(row, graded_by)), spec.env)
    sheet = limit_rows(sheet, spec.env.rows)
    spellings = _spellings(sheet)
    if unknown := [name for name in shown if name not in spellings]:
        raise DataError(f"The prompt names `{unknown[0]}`, but {source} has: {', '.join(sheet.titles)[:300]}.")

    labels = _labels(source, sheet) if graded_by == LABEL.name else {}
    typed = {name: typed_column(sheet, name, spec.env) for name in _for_functions(sheet, spec)}
    rows = []
    for index, row in enumerate(sheet.rows):
        observation = {name: row.cells.get(spellings[name]) for name in shown} if shown else {"prompt": _prompt(row)}
        cells = row.cells | {name: column.values[index] for name, column in typed.items()}
        columns = {spelling: cells.get(name) for spelling, name in spellings.items()}
        answers = _answers(row, graded_by) if graded_by and not spec.reward.functions else []
        if labels:
            answers = [labels[answer.casefold()] for answer in answers]
        rows.append(PromptRow(observation, columns, answers))

    split = split_rows(source, sheet.rows, contents=[row.observation for row in rows])
    assumptions = [*sheet.assumptions, *(column.assumption for column in typed.values() if column.assumption)]
    assumptions += [describe_split(split), _grading(sheet, graded_by, spec), *_unshown(sheet, shown, graded_by)]
    return PromptTable(rows, split, sorted(labels.values()), assumptions)


def _graded_column(source: str, sheet: Sheet, spec: PlaySpec) -> str | None:
    """The column that holds what the reply should be. With reward functions, only the user can make it `label`."""
    if spec.env.columns.get(LABEL.name):
        return LABEL.name
    if spec.reward.functions:
        return None
    for column in (ANSWER, LABEL):
        if column.name in sheet.header:
            return column.name
    raise DataError(
        f"Nothing grades a reply to {source}, which has: {', '.join(sheet.titles)[:300]}. "
        "Name the right one in `env.columns.answer` or `env.columns.label`, or give `reward.functions`."
    )


def _for_functions(sheet: Sheet, spec: PlaySpec) -> list[str]:
    """The columns that reward functions get as numbers, flags or JSON where they read so, as from `datasets`."""
    has_functions = spec.reward.functions or spec.reward.shaping
    return [name for name in sheet.header if has_functions and name not in ("prompt", "split")]


def _spellings(sheet: Sheet) -> dict[str, str]:
    """Maps each way to call a column to its name in the sheet: that name, its title, and its title in lower case."""
    identifiers = {plain_name(title): name for title, name in sheet.titles.items()}
    return identifiers | sheet.titles | {name: name for name in sheet.header}


def _prompt(row: Row) -> Any:
    """Text, or a list of messages. A file without types may hold those as JSON."""
    value = row.cells.get("prompt")
    parsed = value
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
    if chat := as_chat(parsed):
        if fault := chat_fault(chat):
            raise row.error(f"the prompt cannot be answered: {fault}.")
        return chat
    if isinstance(value, list | dict):
        raise row.error("the prompt is neither text nor a list of messages with `role` and `content`.")
    if not row.text("prompt"):
        raise row.error("it has no prompt.")
    return row.text("prompt")


def _answers(row: Row, column: str) -> list[str]:
    value = row.cells.get(column)
    if isinstance(value, dict) or (column == LABEL.name and isinstance(value, list)):
        raise row.error(f"`{column}` is not one text or number. Grade it with `reward.functions`.")
    texts = [tidy(str(each)) for each in (value if isinstance(value, list) else [value]) if each is not None]
    return [final_answer(text) if column == ANSWER.name else text for text in texts if text]


def _labels(source: str, sheet: Sheet) -> dict[str, str]:
    """Each label's first spelling, by its lower case."""
    labels: dict[str, str] = {}
    for row in sheet.rows:
        labels.setdefault(row.text(LABEL.name).casefold(), row.text(LABEL.name))
    if not 1 < len(labels) <= MAX_LABELS:
        raise DataError(
            f"{source} has {len(labels):,} different labels, and needs from 2 to {MAX_LABELS:,}. "
            "For free text, name the column in `env.columns.answer`."
        )
    return labels


def _grading(sheet: Sheet, graded_by: str | None, spec: PlaySpec) -> Assumption:
    reply = "one of the values of `label`" if graded_by == LABEL.name else "free text"
    if spec.reward.functions:
        detail = f"The reply is {reply}, and only `reward.functions` grade it."
        undo = "To limit it to a column's values, name that in `env.columns.label`."
    elif graded_by == LABEL.name:
        detail = f"The reply is {reply}, and the row's own earns 1."
        undo = "For free text, name the column in `env.columns.answer`."
    else:
        detail = "A reply earns 1 if the whole of it is the `answer`, apart from case, spacing and a number's form."
        if any(final_answer(row.text(ANSWER.name)) != row.text(ANSWER.name) for row in sheet.rows):
            detail += " Of a worked solution, the answer is what follows ####."
        undo = "Grade it yourself in `reward.functions`."
    return Assumption(kind="reward", subject="reward", detail=detail, undo=undo)


def _unshown(sheet: Sheet, shown: list[str], graded_by: str | None) -> list[Assumption]:
    titles = [title for title, name in sheet.titles.items() if name not in ("prompt", "split", graded_by)]
    if shown or not titles:
        return []
    names = ", ".join(f"`{title}`" for title in titles[:MAX_NAMED_COLUMNS])
    detail = f"The model is shown only the prompt, and not {names}."
    return [Assumption(kind="field", subject=", ".join(titles), detail=detail, undo="Name them in `prompt.template`.")]
