"""Observations, actions and reward parts are drawn as what they are."""

import html
import json
import re
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envs.core.records import EndReason, Episode, Turn
from training.reports import words
from training.reports.observations import draw, draw_action
from training.reports.pages import templates

TEMPLATES = templates()
CHAT = [{"role": "user", "content": "Where is my order?"}, {"role": "assistant", "content": "It left today."}]
BARS = [{"date": f"01-0{day}", "open": 10, "high": 13, "low": 8, "close": 8 + day} for day in range(1, 5)]
PATCH = "--- a/x.py\n+++ b/x.py\n@@ -7,2 +7,2 @@\n keep\n-old\n+new"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def macro(name, *arguments, **keywords):
    return str(getattr(TEMPLATES.get_template("parts.html").module, name)(*arguments, **keywords))


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def unfolded(page):
    return text_of(re.sub("</summary>.*?</details>", "", page, flags=re.DOTALL))


def shape_of(value, key="field"):
    [field] = draw({key: value}).shown
    return field.shape


def turn(action, **fields):
    return Turn(**{"observation": {}, "action": action, "completion": json.dumps(action)} | fields)


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [
        ("x", CHAT, "conversation"),
        ("x", "Customer: Hello\nAgent: Hi", "conversation"),
        ("x", "Ada: Did you see the logs?\nBo: Not since this morning.\nAda: Look again, please.", "conversation"),
        ("x", ["User: Hello", "Assistant: Hi"], "conversation"),
        ("x", [[0, 1, 0], [1, 0, 2]], "grid"),
        ("x", ["#.#", "#A#", "###"], "grid"),
        ("x", "SFFF\nFHFH\nFFFH\nHFFG", "grid"),
        ("x", " X | O | X\n---+---+---\n O | X | O", "board"),
        ("x", "\x1b[41mS\x1b[0mF\nFG", "board"),
        ("x", PATCH, "diff"),
        ("x", "jobs.py\n5 +def top(jobs):\n  -    pass\n6      return 1", "diff"),
        ("x", "name,units\nbolt,3\nnut,10", "table"),
        ("x", "| name | units |\n|---|--:|\n| bolt | 3 |", "table"),
        ("x", [{"name": "bolt", "units": 3}, {"name": "nut", "units": 10}], "table"),
        ("x", '[{"name": "bolt"}, {"name": "nut"}]', "table"),
        ("close_prices", [3, 4, 2, 5], "chart"),
        ("x", [100 + day / 2 for day in range(12)], "chart"),
        ("x", BARS, "chart"),
        ("x", "date,close\n01,3\n02,4\n03,2\n04,5", "chart"),
        ("x", "def f(x):\n    return x", "code"),
        ("x", "SELECT name FROM people", "code"),
        ("x", "int main() {\n  return 0;\n}", "code"),
        ("x", PNG, "image"),
        ("x", "<!DOCTYPE html><html><body>Hi</body></html>", "document"),
        ("x", '<svg width="20" height="10"><rect/></svg>', "document"),
        ("board_html", "<table><tr><td>1</td></tr></table>", "document"),
        # These only resemble one of the above.
        ("x", "Name: Ada\nAge: 36\nName: Bo\nAge: 41", "text"),
        ("x", "From: Ada Byron King\nSubject: The engine is late again", "text"),
        ("x", ["sev1", "sev2", "sev3"], "tags"),
        ("x", ["buy", "run", "sit"], "tags"),
        ("x", ["T-1001", "T-1002", "T-1003"], "tags"),
        ("x", ["2024-01-01", "2024-01-02", "2024-01-03"], "tags"),
        ("x", [[0, 0], [0, 11], [11, 0]], "tags"),
        ("x", [0.01, -0.2, 0.03, 0.3], "tags"),
        ("x", [BARS[0]] * 4, "table"),
        ("x", "Well, yes\nNo, never\nPerhaps, later", "text"),
        ("x", "To do:\n- milk\n+ eggs", "text"),
        ("x", "Select the best answer from the list.", "text"),
        ("status_code", "E-42", "text"),
        ("x", "<b>Bold</b> claims", "text"),
        ("x", "<p>A paragraph</p>", "text"),
        ("x", "<svg> is a tag that ends with </svg>, you see", "text"),
    ],
)
def test_a_value_is_recognised_by_its_shape(key, value, kind):
    assert shape_of(value, key).kind == kind


def test_a_text_is_split_into_its_passages():
    text = "Look:\n```python\nx = 1\n```\nThe board:\n1 . 3\n. 2 .\n3 . 1\nYour move."
    assert [item.kind for item in shape_of(text).items] == ["text", "code", "text", "board", "text"]


def test_a_diff_numbers_the_lines_of_the_new_file():
    assert shape_of(PATCH).lines[3:] == [("same", "keep", 7), ("removed", "old", None), ("added", "new", 8)]


def test_a_chart_places_its_prices_and_keeps_their_numbers():
    chart = shape_of(BARS)
    assert (chart.low, chart.high, chart.last, chart.span) == ("8", "13", "12", "01-01 to 01-04")
    assert chart.candles[0] == (0, 100, 60, 80, False) and chart.candles[-1] == (0, 100, 20, 60, True)
    assert len(chart.values.rows) == 4


def test_a_price_gets_a_chart_of_the_episode_so_far():
    turns = [turn({}, observation={"price": price}) for price in (10, 12, 11)]
    page = macro("transcript", Episode(task="t", end_reason="done", turns=turns))
    assert re.findall('polyline points="(.*?) ?"', page) == ["0.0,100.0 100.0,0.0", "0.0,100.0 50.0,0.0 100.0,50.0"]


def test_what_the_last_turn_showed_is_folded_and_a_changed_cell_is_marked():
    rules = "Reach the goal without touching a wall, in few moves."
    before = {"rules": rules, "chat": CHAT, "map": ["A..", "...", "..G"], "lives": 3}
    after = before | {"chat": [*CHAT, {"role": "user", "content": "Thanks"}], "map": [".A.", "...", "..G"]}
    page = macro("value", after, previous=before)
    visible = unfolded(page)
    assert "Thanks" in visible and "lives 3" in visible and "Unchanged: rules" in visible
    assert rules not in visible and "It left today." not in visible
    assert rules in page and "It left today." in page
    assert page.count("has-changed") == 2


def test_a_long_observation_keeps_its_picture_in_view_and_folds_the_rest():
    observation = {"task_id": 7, "notes": "A line of notes.\n" * 11, "patch": PATCH, "cash": 5}
    fields = draw(observation)
    keys = [[field.key for field in group] for group in (fields.shown, fields.more, fields.minor)]
    assert keys == [["patch", "cash"], ["notes"], ["task_id"]]
    assert not draw(observation, fold=False).more


def test_whatever_is_left_out_is_counted():
    assert "and 50 more" in macro("value", {"rows": [{"n": n} for n in range(250)]})
    assert "[5000 characters not shown]" in macro("value", {"text": "word " * 5000})
    assert 'title="0.123456789"' in macro("value", {"x": 0.123456789})
    wide = [{f"column{index}": f"cell{index}" for index in range(40)}] * 2
    assert text_of(macro("value", {"rows": wide})).count("cell39") == 2


PIECES = ["\n", "\n", " ", "|", ",", "---", "```", "User: ", "[GAME] ", "@@ -1 +1 @@", "+", "#", "\x1b[31m", "<b>", "1"]
TEXTS = st.lists(st.sampled_from([*PIECES, "needle "]), max_size=30).map("".join)
KEYS = st.sampled_from(["role", "content", "grid", "price", "close", "date", "action_type", "arguments", "code", "<b>"])
VALUES = st.recursive(
    TEXTS | st.none() | st.booleans() | st.floats() | st.integers(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=20,
)


@settings(max_examples=150, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4), VALUES)
def test_any_value_is_drawn_with_its_words_and_without_its_markup(value, previous):
    for page in (macro("value", value, previous=previous), macro("action", turn(value))):
        assert "<b>" not in re.sub(r"<b>[^<]*</b>", "", page)
        letters = re.sub(r"<[^>]*>|\s", "", page)
        assert letters.count("needle") >= json.dumps(value).count("needle")


@pytest.mark.parametrize(
    ("action", "text"),
    [
        ({"action_type": "close_spam", "label": None}, "close spam"),
        ({"action_type": "label", "label": "bug"}, "label: bug"),
        ({"action_type": "buy", "quantity": 100}, "buy (quantity: 100)"),
        ({"type": "call_tool", "tool_name": "search", "arguments": {"q": "a\nb"}}, "search (q: a b)"),
        ({"name": "Ada", "cells": [1, 2]}, "name: Ada, cells: [1, 2]"),
        ({"action": 2}, "action: 2"),
        ({}, "(empty action)"),
        (None, "(no action)"),
    ],
)
def test_an_action_reads_as_one_line(action, text):
    assert words.action_text(action) == text


def test_an_action_is_a_verb_with_its_code_as_code():
    page = macro("action", turn({"action_type": "run_python", "code": "print(1)", "why": "To see."}))
    assert '<b class="action-verb">run python</b>' in page and page.count("<pre") == 1
    assert "why To see." in text_of(page) and "{" not in page


def test_a_page_that_a_policy_wrote_is_not_rendered():
    assert "<iframe" not in macro("action", turn({"html": "<html><body>Hi</body></html>"}))


def test_a_reply_is_shown_as_written_if_it_has_no_action_or_says_more():
    assert text_of(macro("action", turn(None, completion='{"move": <up'))) == '{"move": <up'
    action = {"move": "süd"}
    assert draw_action(turn(action)).written is None
    assert draw_action(turn(action, completion='The goal is south. {"move": "süd"}')).written.startswith("The goal")


def test_a_reward_part_says_what_it_pays_for_or_has_a_readable_name():
    paid = turn({}, reward=0.5, parts={"speed": 1.0, "false_alarms": -0.5, "harm": 0.0})
    visible = unfolded(macro("outcome", paid, meanings={"speed": "answering in time"}))
    assert "+1.00 speed: answering in time -0.50 false alarms 0 for harm" in visible
    assert text_of(macro("reward_legend", {"on_time": "answering in time"})) == "on time: answering in time"


@pytest.mark.parametrize("reason", get_args(EndReason))
def test_an_ending_is_in_plain_words(reason):
    episode = Episode(task="t", end_reason=reason, extra={"is_short": 1.0}, shaping={"invalid_penalty": -0.1})
    text = text_of(macro("ending", episode, {"is_short": "brevity"}))
    assert "_" not in text and "+1.00 is short: brevity" in text and "-0.10 invalid penalty: a penalty" in text
