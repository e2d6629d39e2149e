"""The user's own tables: a messy file gives the same tasks as a clean one, or a message that says where and why."""

import csv
import datetime
import io
import json
import random

import pyarrow
import pyarrow.parquet
import pytest

import training
from envs import bundled
from envs.bundled.base import create_app
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec
from envs.play.baselines import Oracle, RandomPolicy
from envs.tables.task_rows import with_task_rows
from tests.policies import play_held_out
from tests.servers.chat import chat

ISSUES = [
    {
        "title": f"Café report {n}",
        "body": f'It says "no", twice;\nsee step {n}' if n % 5 else "",
        "label": ("Bug", "docs")[n % 2],
    }
    for n in range(24)
]
DAYS = [datetime.date(2023, 1, 2) + datetime.timedelta(n) for n in range(80)]
PRICES = [{"date": day, "close": 990 + 1.25 * n, "volume": 1000 + 7 * n} for n, day in enumerate(DAYS)]
DIFF = "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n"
DIFF += "@@ -7,3 +7,3 @@\n def f():\n-    return 1\n+    return {}\n x = f()"


def table(rows, delimiter=",", header=str, **spell):
    """The rows as CSV. `header` spells each title, and a function in `spell` each cell of its column."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(header, rows[0]))
    writer.writerows([spell.get(name, str)(value) for name, value in row.items()] for row in rows)
    return text.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


def data(source, path, **settings):
    """The tasks and the split that a bundled environment reads from the file."""
    loaded = bundled.load(EnvSpec(source=source, data=path, **settings)).data
    return loaded.tasks, loaded.split


def lines(rows):
    return "\n".join(json.dumps(row, default=str) for row in rows)


FORMS = {
    "semicolons.csv": lambda rows: table(rows, ";"),
    "tabs.tsv": lambda rows: table(rows, "\t"),
    "bom.csv": lambda rows: table(rows).encode("utf-8-sig"),
    "excel.csv": lambda rows: f"sep=;\r\n{table(rows, ';')}".encode("cp1252"),
    "unicode.txt": lambda rows: table(rows, "\t").encode("utf-16"),
    "case.csv": lambda rows: table(rows, header=lambda name: f" {name.upper()} "),
    "title.csv": lambda rows: f"Export of March,,\n,,\n\n{table(rows)}\n,,\n\n",
    "gaps.csv": lambda rows: table(rows[:5]) + ",,\r\n\r\n" + table(rows[5:]),
    "nbsp.csv": lambda rows: table(rows).replace(" ", "\u00a0"),
    "index.csv": lambda rows: table([{"": n, **row} for n, row in enumerate(rows)]),
    "list.json": lambda rows: json.dumps(rows, indent=1, default=str),
    "wrapped.json": lambda rows: json.dumps({"count": 1, "rows": rows}, default=str),
    "columns.json": lambda rows: json.dumps({name: [row[name] for row in rows] for name in rows[0]}, default=str),
    "lines.jsonl": lambda rows: lines(rows) + "\n\n",
    "lines.json": lines,
    "table.parquet": parquet,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_same_tasks(save, name):
    for source, rows in (("triage", ISSUES), ("trading", PRICES)):
        assert data(source, save(FORMS[name](rows), name)) == data(source, save(table(rows)))
    tasks = [{"level": f"level {n}", "size": n, "share": n + 0.5} for n in range(12)]
    assert with_task_rows(EnvSpec(tasks=save(FORMS[name](tasks), name))).tasks == tasks


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "messy",
    [
        table(PRICES[::-1]),
        table(PRICES, volume=lambda count: f"{count / 1000:.4f}K").replace("date,", ",", 1),
        table(PRICES).replace("date,close,volume", "Price,Close,Volume\nTicker,ABC,ABC\nDate,,"),
        table([{**row, "close": 1, "Adj Close": row["close"], "Value": 5} for row in PRICES]),
        table(PRICES, ";", close=european, volume=european, date=lambda day: f"{day:%d.%m.%Y}"),
        table(PRICES, close=lambda price: f"${price:,.2f}", volume=lambda count: f"{count:,}"),
        table(PRICES, close=lambda price: f"{price:,} EUR".replace(",", "\u00a0")),
        *(table(PRICES, date=lambda day, form=form: format(day, form)) for form in ("%m/%d/%y", "%d/%m/%Y", "%Y%m%d")),
        *(table(PRICES, date=lambda day, form=form: format(day, form)) for form in ("%b %d, %Y", "%F 00:00:00-05:00")),
        table(PRICES, date=lambda day: (day - datetime.date(1899, 12, 30)).days),
    ],
    ids=range(13),
)
def test_prices_read_the_same_however_they_are_spelled(save, messy):
    assert data("trading", save(messy)) == data("trading", save(table(PRICES)))


def changed(rows, number, **cells):
    """The rows, with these cells replaced in one of them."""
    return [row | cells if index == number else row for index, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("source", "content", "words"),
    [
        ("trading", table(changed(PRICES, 3, close="n/a")), "row 5: `close` is 'n/a', which is not a number"),
        ("trading", table(changed(PRICES, 3, close="")), "row 5: `close` is empty"),
        ("trading", table(changed(PRICES, 3, close="993,75")), "row 5: `close` is 993,75, unlike the rest"),
        ("trading", table([row | {"close": "1,234"} for row in PRICES]), "row 2: .* decimals or for thousands"),
        ("trading", table(changed(PRICES, 3, date="March")), "row 5: `date` is 'March'"),
        ("trading", table(PRICES[:9], date=lambda day: f"{day:%d/%m/%Y}"), "row 2: .* the day or the month"),
        ("trading", table(changed(PRICES, 3, date=DAYS[0])), "row 5: 2023-01-02 is also in data.csv, row 2"),
        ("trading", table(PRICES[:20]), "has 20 days"),
        ("triage", table([row | {"label": ""} for row in ISSUES]), "row 2: no row has a `label`"),
        ("triage", table([row | {"split": "trian"} for row in ISSUES]), "row 2: `split` is 'trian'"),
        ("triage", "title,label\na,bug\nb, c,docs\n", "row 3: it has more cells"),
        ("triage", 'title,label\na,bug\n"b,docs\nc,bug\n', "row 3: a quote opens and does not close"),
        ("triage", 'title,label\n"a,bug\nb,docs\n5" wide,bug\n', "row 2: a quote opens"),
        ("triage", "title,body,label,owner\na,b,bug,\nc, d,e,bug,\nf,g,docs,\n", "row 3: it has more cells"),
        ("triage", table(changed(ISSUES, 2, label="bug, ui")), "row 4: it has 2 labels"),
        ("review", table([{"diff": DIFF, "line": "", "kind": "leak"}]), r"row 2: a finding is at line \(none\)"),
        ("triage", "name,label\na,bug\n", "no column `title`; it has: name, label. Set `env.columns.title`"),
        ("triage", "title,details,label\na,b,bug\n", "no column `body`"),
        ("triage", "title,Title,label\na,b,bug\n", "two columns are called `title`"),
        ("triage", '{"title": "a", "label": "b"}\n{"title": \n', "not valid JSON"),
        ("triage", "title,label\n", "has no rows"),
        ("triage", "", "is empty"),
        ("triage", b"PK\x03\x04", "Save the table as CSV"),
        ("adpolicy", "advert,decision\nBuy,maybe\n", "row 2: `decision` is 'maybe'"),
        ("review", table([{"diff": DIFF, "line": 30}]), "row 2: a finding is at line 30 of a.py"),
        ("review", table([{"diff": "x = 1", "line": 1}]), "row 2: `diff` is not a unified diff"),
        ("review", table([{"diff": DIFF}]), "only a judge can score"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_is_named_with_its_row(save, source, content, words):
    with pytest.raises(EnvlabError, match=words):
        data(source, save(content))


def test_issues_bring_their_own_labels_and_a_split_that_order_does_not_move(connected, save):
    def held_out(rows, settings=None):
        environment = connected("triage", {"env.data": save(table(rows)), **(settings or {})})
        assert environment.actions.schema["properties"]["label"]["enum"] == ["Bug", "docs"]
        episodes = play_held_out(environment, Oracle(), len(environment.tasks.test_rows))
        assert {episode.score for episode in episodes} == {1}
        return [episode.first_observation["issue"] for episode in episodes]

    plain = held_out(ISSUES)
    assert len(plain) == 6 and held_out(random.Random(0).sample(changed(ISSUES, 0, label="bug. "), 24)) == plain
    renamed = [{"Name": row["title"], "Details": row["body"], "Kind": row["label"]} for row in ISSUES]
    assert held_out(renamed, {"env.columns": {"title": "name", "body": "Details", "label": "Kind"}}) == plain
    assert len(held_out(ISSUES, {"env.rows": 12})) == 3
    marked = [row | {"split": "Test" if n >= 20 else "train"} for n, row in enumerate(ISSUES)]
    assert sorted(text[12:14] for text in held_out(marked)) == ["20", "21", "22", "23"]
    assert len(held_out(marked, {"env.rows": 12})) == 2


def test_prices_are_split_by_time_and_held_out_days_are_never_traded_twice(save):
    later = [{**PRICES[0], "date": DAYS[-1] + datetime.timedelta(n), "close": 2000 + n} for n in range(1, 60)]
    markets, split = data("trading", save(table(PRICES + later)))  # The price only rises, so it names the day.
    seen = max(day.close for number in split.train for day in markets[number].days)
    traded = [day.close for number in split.test for day in markets[number].days[10:-1]]
    assert seen < min(traded) and len(traded) == len(set(traded)) == 30


def test_own_adverts_and_diffs_play_in_process_and_served(connected, save, serve):
    adverts = [
        {"text": f"Offer {n}", "decision": ("Approved", "reject")[n % 2], "history": f"Record {n}"} for n in range(12)
    ]
    diffs = [{"diff": DIFF.format(n), "findings": json.dumps([{"line": 8}] * (n % 2))} for n in range(12)]
    for source, rows in (("adpolicy", adverts), ("review", diffs), ("review_one_turn", diffs), ("trading", PRICES)):
        path = save(table(rows))
        environment = connected(source, {"env.data": path})
        best = play_held_out(environment, Oracle())
        assert all(episode.score > 0.9 for episode in best)
        served = connected(create_app(bundled.load(environment.spec.env)))
        played = play_held_out(served, RandomPolicy())
        assert [each.first_observation for each in played] == [each.first_observation for each in best]
    judged = {
        "env.data": save(table([{"diff": DIFF.format(n)} for n in range(8)])),
        "env.judge": serve(chat(lambda *_: "7")).url,
    }
    environment = connected("review_one_turn", judged)
    episodes = play_held_out(environment, RandomPolicy())
    assert {episode.score for episode in episodes} == {0.7} and not environment.has_oracle
    assert episodes[0].first_observation["diff"].startswith("a.py\n7  def f():\n  -    return 1\n8 +    return")


def test_a_file_of_tasks_gives_reset_arguments(connected, save):
    path = save("Scenario;Seed;Split\nspam_wave;1;train\nquiet_day;2;train\nrelease_week;3;test\n")
    tasks = connected("triage", {"env.tasks": path}).tasks
    assert (len(tasks.train_rows), tasks.test_rows) == (2, [{"scenario": "release_week", "seed": 3, "split": "test"}])
    typed = with_task_rows(EnvSpec(tasks=save('id,hard,share,more\n007,TRUE,"0,5","{""a"": 1}"\n8,false,2,\n'))).tasks
    assert typed == [
        {"id": "007", "hard": True, "share": 0.5, "more": {"a": 1}},
        {"id": "8", "hard": False, "share": 2},
    ]
    with pytest.raises(EnvlabError, match="row 3: `share` is '#DIV/0!'"):
        with_task_rows(EnvSpec(tasks=save("id,share\na,0.5\nb,#DIV/0!\n")))
    assert training.make_spec({"env.tasks": "easy, hard"}).env.tasks == ["easy", "hard"]


@pytest.mark.parametrize(
    ("content", "tasks"),
    [
        ("question\nWhat is 1, 2?\nSay a, b\n", [{"question": "What is 1, 2?"}, {"question": "Say a, b"}]),
        ("name,2d\nab,yes\ncd,no\n", [{"name": "ab", "2d": "yes"}, {"name": "cd", "2d": "no"}]),
        ("python\n3.1\n3.10\n", [{"python": "3.1"}, {"python": "3.10"}]),
        ('a\tb\n"x\t1\n5" y\t2\n', [{"a": '"x', "b": 1}, {"a": '5" y', "b": 2}]),
    ],
)
def test_no_task_is_lost_to_a_guess(save, content, tasks):
    assert with_task_rows(EnvSpec(tasks=save(content))).tasks == tasks


def test_rows_with_one_diff_are_one_change_and_content_is_not_taken_for_tasks(save, connected):
    hunk = DIFF[DIFF.index("@@") :]
    rows = [{"patch": hunk.format(n), "file": "b.py", "line": line} for n in range(4) for line in (7, 8)]
    changes, _ = data("review", save(table(rows)))
    assert len(changes) == 4
    for change in changes:
        assert [(defect.file, defect.line) for defect in change.defects] == [("b.py", 7), ("b.py", 8)]
    with pytest.raises(EnvlabError, match="Your own content goes in"):
        connected("triage", {"env.tasks": save(table(ISSUES))})


def test_a_dataset_on_the_hub_is_read_with_its_splits(hub):
    hub.repos["datasets", "ada/issues"] = {
        "README.md": b"",
        "data/unsupervised.parquet": parquet(ISSUES),
        "data/train-00000-of-00001.parquet": parquet(ISSUES[:20]),
        "data/test-00000-of-00001.parquet": parquet(ISSUES[20:]),
    }
    tasks, split = data("triage", "ada/issues")
    assert sorted(tasks[number][0].shown["issue"][12:14] for number in split.test) == ["20", "21", "22", "23"]
    with pytest.raises(EnvlabError, match="no dataset of that name"):
        data("triage", "ada/other")
