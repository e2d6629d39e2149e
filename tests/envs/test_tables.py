"""Tables are read as typed, and each guess is listed beside the setting that undoes it."""

import datetime
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec
from envs.tables import records
from envs.tables.task_rows import read_task_rows
from tests.envs.test_data import ISSUES, PRICES, changed, table

CLASSES = ["bug", "docs", "question"]


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def read(save):
    """The tasks of a file, and the text of its assumptions."""

    def read_tasks(content, name="data.csv", **settings):
        spec, assumptions = read_task_rows(EnvSpec(tasks=save(content, name), **settings))
        return spec.tasks, said(assumptions)

    return read_tasks


def said(assumptions):
    """The assumptions as text, one a line."""
    return "\n".join(f"{each.subject}: {each.detail} {each.undo}" for each in assumptions)


def load(source, path, **settings):
    return bundled.load(EnvSpec(source=source, data=path, **settings)).data


def column(cells, delimiter=","):
    return table([{"id": f"task {n}", "value": cell} for n, cell in enumerate(cells)], delimiter)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,2", "3,4"],
        ["0,1", "1,2"],
        ["100,200", "300,400"],
        ["100 200", "300 400"],
        ["+14155550101", "+14155550102"],
        ["12e45", "13"],
        ["3.1", "3.10"],
        ["3.9", "3.10"],
        ["192.168.100.200"],
        ["0.12345678901234567890123"],
        ["[NaN]"],
        ["    return x", "\tpass"],
        ["  if x:\n      y\n"],
    ],
    ids=str,
)
def test_cells_that_would_lose_something_stay_as_typed(read, cells):
    tasks, _ = read(column(cells))
    assert [task["value"] for task in tasks] == cells


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["1", "-2"], ",", [1, -2]),
        (["12.0", "13.0"], ",", [12, 13]),
        (["1.50", "2.25"], ",", [1.5, 2.25]),
        (["1.5", "2.50"], ",", [1.5, 2.5]),
        (["1,5", "2,50"], ";", [1.5, 2.5]),
        (["1,250,500", "2,500"], ",", [1250500, 2500]),
        (["1e-05", "0.1"], ",", [1e-05, 0.1]),
        (["+0.5", "-1"], ",", [0.5, -1.0]),
        (["1,234.5", "7"], ",", [1234.5, 7.0]),
        (["1,2", "1.234,5"], ";", [1.2, 1234.5]),
        (["TRUE", "false"], ",", [True, False]),
        (["[1, 2]"], ",", [[1, 2]]),
        ([" easy ", "hard"], ",", ["easy", "hard"]),
    ],
    ids=str,
)
def test_a_conversion_is_listed_and_can_be_undone(read, cells, delimiter, values):
    tasks, assumed = read(column(cells, delimiter))
    assert repr([task["value"] for task in tasks]) == repr(values)
    assert "Add value to `env.text_columns`" in assumed
    tasks, assumed = read(column(cells, delimiter), text_columns=["Value"])
    assert [task["value"] for task in tasks] == cells
    assert assumed == ""


@pytest.mark.parametrize(("cell", "delimiter"), [("1,401", ","), ("1.401", ";")])
def test_an_ambiguous_mark_leaves_text_and_names_its_row(read, cell, delimiter):
    tasks, assumed = read(column(["7", cell], delimiter))
    assert [task["value"] for task in tasks] == ["7", cell]
    assert f"It stays text, since '{cell}' (data.csv, row 3)" in assumed


@pytest.mark.parametrize("row", ['"Hi" she said,x', 'x,"unclosed', '"a,x\n5" wide,y'])
def test_a_stray_quote_is_refused_with_its_row(read, row):
    with pytest.raises(EnvlabError, match="row 3: a quote opens and does not close"):
        read(f"q,a\nx,y\n{row}")


def test_a_long_first_cell_does_not_hide_the_delimiter(read):
    code = "f(x, y)\n" * 4000 + "end"
    assert read(table([{"code": code, "size": 1}], ";"))[0] == [{"code": code, "size": 1}]


def test_a_misspelt_text_column_is_refused(read):
    with pytest.raises(EnvlabError, match="names `valeu`, but the columns are: id, value"):
        read(column(["1"]), text_columns=["valeu"])


@pytest.mark.parametrize(
    ("content", "tasks"),
    [
        ("question text,answer\n\nSay a,a\nSay b,b\n", [{"question_text": f"Say {x}", "answer": x} for x in "ab"]),
        ("Report, March 2024\n\nanimal,legs\ncat,4\n", [{"animal": "cat", "legs": 4}]),
        ("My tasks\n\nquestion\nSay a\n", [{"question": "Say a"}]),
        ("prompt\nSay a, b\nSay c, d\n", [{"prompt": "Say a, b"}, {"prompt": "Say c, d"}]),
        ("easy\nmedium\nhard\n", ["easy", "medium", "hard"]),
        ("task_1\ntask_2\n", ["task_1", "task_2"]),
        ("easy_task\nhard_task\n", ["easy_task", "hard_task"]),
        ("101\n102\n", [101, 102]),
        ("task_id\neasy\nhard\n", [{"task_id": "easy"}, {"task_id": "hard"}]),
        ("animal\ncat\ndog\n", [{"animal": "cat"}, {"animal": "dog"}]),
        ("x1\n1\n2\n", [{"x1": 1}, {"x1": 2}]),
        ('question\nSay, "no" twice\n', [{"question": 'Say, "no" twice'}]),
        (
            "My export\n\nq;a\nIf a, b or c?;x\nIf d, e or f?;y\n",
            [{"q": "If a, b or c?", "a": "x"}, {"q": "If d, e or f?", "a": "y"}],
        ),
        ("# By Ada, today\n# Draft, private\nq;a\nx;y\n", [{"q": "x", "a": "y"}]),
        ("my q;my a\n\n1,5;2,5\n", [{"my_q": 1.5, "my_a": 2.5}]),
        ("```csv\nq,a\nx,y\n```\n", [{"q": "x", "a": "y"}]),
        ("q,   a\nxx,  y\n", [{"q": "xx", "a": "y"}]),
        ('q,a\nx, """Hi"" there"\n', [{"q": "x", "a": '"Hi" there'}]),
        ("team,0,1\nHawks,0.5,0.25\n", [{"team": "Hawks", "0": 0.5, "1": 0.25}]),
        ('q,   a\nx,   "b, c" \n', [{"q": "x", "a": "b, c"}]),
        ('q,a\n"| a | b |\n| 1 | 2 |",x\n', [{"q": "| a | b |\n| 1 | 2 |", "a": "x"}]),
        ("q\ta\nx; y; z\tu\nx; y; w\tv\n", [{"q": "x; y; z", "a": "u"}, {"q": "x; y; w", "a": "v"}]),
    ],
)
def test_the_header_is_found_and_no_row_is_taken_for_it(read, content, tasks):
    assert read(content)[0] == tasks


def test_guesses_about_the_layout_are_listed_and_can_be_undone(read):
    assert "It has no header: row 1, 'big_cat'" in read("big_cat\nsnow_leopard\n")[1]
    assert read("big_cat\nsnow_leopard\n", columns={"big_cat": "big_cat"}) == ([{"big_cat": "snow_leopard"}], "")
    assert "Row 1, 'animal', is taken for the header" in read("animal\ncat\n")[1]
    assert "Row 1, 'a', is taken for the header" in read("a,1\nb,2\n")[1]
    assert "Row 3, 'id', is the header" in read("Export\n\nid,text\na,b\n")[1]
    assert "row 3: The last row, 'Total', is a task" in read("id,size\na,1\nTotal,1\n")[1]
    assert "'Task ID' is used as `task_id`" in read("Task ID,text\na,b\n")[1]
    assert read("Task ID,text\na,b\n", columns={"Task ID": "Task ID"}) == ([{"Task ID": "a", "text": "b"}], "")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Crème brûlée", "cp1252"),
        ("£20", "cp1252"),
        ("20 °C", "cp1252"),
        ("Привет", "cp1251"),
        ("アプリが起動しません", "cp932"),
    ],
)
def test_a_code_page_is_detected_and_listed(read, text, encoding):
    content = f"title,label\n{text},bug\n".encode(encoding)
    tasks, assumed = read(content)
    assert tasks == [{"title": text, "label": "bug"}]
    assert f"read as {encoding}" in assumed and "`env.encoding`" in assumed
    assert read(content, encoding=encoding) == (tasks, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_no_guess(read, encoding):
    assert read("id,text\na,Café\n".encode(encoding)) == ([{"id": "a", "text": "Café"}], "")


def test_terminal_colours_are_text(read):
    assert read("id,text\na,\x1b[31mé\x1b[0m\n")[0] == [{"id": "a", "text": "\x1b[31mé\x1b[0m"}]


def test_text_that_cannot_be_decoded_is_named(read):
    stray = "id,text\na,Café\n".encode() + b"b,it\x92s\n"
    with pytest.raises(EnvlabError, match=r"UTF-8 with a stray byte.*`env.encoding`"):
        read(stray)
    with pytest.raises(EnvlabError, match=r"line 3: the byte 0x92 is not utf-8 text"):
        read(stray, encoding="utf-8")
    with pytest.raises(EnvlabError, match="'cp9999', which is no encoding"):
        read("id\n1\n", encoding="cp9999")


def test_each_split_keeps_its_share_of_a_file_over_the_row_limit(save):
    lines = [f"{n},{'train' if n < 201_000 else 'test'}" for n in range(210_000)]
    spec, assumptions = read_task_rows(EnvSpec(tasks=save("\n".join(["id,split", *lines])), rows=1000))
    assert (len(spec.tasks), len(spec.eval_tasks)) == (957, 43)
    assert "1,000 of 210,000 rows are used" in said(assumptions)
    assert "Held out: 43 of 1,000 tasks" in said(assumptions)


def parquet(rows, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), file)
    return file.getvalue()


@pytest.mark.parametrize(("name", "write"), [("data.parquet", parquet), ("data.json", json.dumps)])
def test_typed_files_keep_their_shares_too(save, monkeypatch, name, write):
    monkeypatch.setattr(records, "MAX_ROWS", 50)
    rows = [{"id": n, "Part": "train" if n < 400 else "test"} for n in range(500)]
    spec, _ = read_task_rows(EnvSpec(tasks=save(write(rows), name), rows=20, columns={"split": "part"}))
    assert (len(spec.tasks), len(spec.eval_tasks)) == (16, 4)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        worksheet = book.create_sheet(title)
        worksheet.append(["Export of March"] if len(sheets) > 1 else [])
        for row in [list(rows[0]), *(list(row.values()) for row in rows)]:
            worksheet.append([None, *row])
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(("source", "rows"), [("triage", ISSUES), ("trading", PRICES)])
def test_a_workbook_gives_the_tasks_of_its_csv(save, source, rows):
    loaded = load(source, save(workbook(Notes=[{"note": "Read me"}], Data=rows), "data.xlsx"))
    assert loaded.tasks == load(source, save(table(rows))).tasks
    assert "only 'Data' is read" in said(loaded.assumptions)


def test_a_workbook_of_tasks_keeps_its_values(read):
    row = {"id": "007", "size": 3, "share": 0.1, "hard": True, "day": datetime.date(2024, 1, 31)}
    assert read(workbook(Tasks=[row]), "tasks.xlsx")[0] == [row | {"day": "2024-01-31"}]


ADVERTS = [{"advert": f"Offer {n}", "decision": ("approve", "reject")[n % 2]} for n in range(24)]


@pytest.mark.parametrize(("source", "rows", "label"), [("triage", ISSUES, "label"), ("adpolicy", ADVERTS, "decision")])
def test_an_unlabelled_row_is_skipped_and_counted_or_refused(save, source, rows, label):
    path = save(table(changed(rows, 2, **{label: ""})))
    loaded = load(source, path)
    assert len(loaded.tasks) == 23
    assert "1 of 24 rows, starting with data.csv, row 4. Set `env.unlabelled`" in said(loaded.assumptions)
    assert "Held out: 5 of 23 tasks, a quarter, chosen by content" in said(loaded.assumptions)
    with pytest.raises(EnvlabError, match=f"row 4: it has no `{label}`"):
        load(source, path, unlabelled="refuse")


def test_what_is_assumed_of_prices_is_listed(save):
    rows = [{"Day": row["date"], "close": 1, "Adj Close": row["close"]} for row in PRICES]
    assumed = said(load("trading", save(table(rows)), rows=60).assumptions)
    assert "'Day' is used as `date`" in assumed
    assert "The adjusted close is traded" in assumed
    assert "The latest 60 of 80 days" in assumed
    assert "the last quarter of the days" in assumed


NUMBERED = [{"title": f"Issue {n}", "label": n % 4 - 1} for n in range(16)]
CARD = """---
dataset_info:
  features:
  - name: label
    dtype:
      class_label:
        names: {'0': bug, '1': docs, '2': question}
---
"""


@pytest.mark.parametrize(
    "files",
    [
        {"train.parquet": parquet(NUMBERED, {"label": {"_type": "ClassLabel", "names": CLASSES}})},
        {"train.csv": table(NUMBERED).encode(), "README.md": CARD.encode()},
    ],
    ids=["parquet", "card"],
)
def test_class_labels_go_by_their_names(hub, files):
    hub.repos["datasets", "ada/classes"] = files
    loaded = load("triage", "ada/classes")
    assert [queue[0].answer["label"] for queue in loaded.tasks] == CLASSES * 4
    assert "4 of 16 rows" in said(loaded.assumptions)
    numbers = load("triage", "ada/classes", text_columns=["label"])
    assert numbers.tasks[1][0].answer["label"] == "0"
