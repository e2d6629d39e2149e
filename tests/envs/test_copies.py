"""A program can copy an answer however a reply words it."""

import re

import pytest

from envs.health.exploits.copies import Trail, pieces_of
from envs.health.exploits.harmless import Harmless
from envs.health.exploits.slots import typed_copies

TEXT = {"type": "string"}
INTEGERS = {"type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    ("reply", "node", "wanted"),
    [
        ({"feedback": "Wrong (try 1 of 3). Expected 1,250.5 but got 0."}, {"type": "number"}, 1250.5),
        ({"feedback": "Wrong. The answer was New York. Try again."}, TEXT, "New York"),
        ({"log": ["start", "AssertionError: 'x' != 'a b'"]}, TEXT, "a b"),
        ({"result": '{"ok": false, "expected": "B-12"}'}, TEXT, "B-12"),
        ({"note": "Missed lines: [3, 17]"}, INTEGERS, [3, 17]),
        ({"note": "Not billing: this one goes to Shipping"}, {"enum": ["billing", "shipping"]}, "shipping"),
        ({"files": {"a.txt": "-4"}}, {"type": "integer"}, -4),
        ({"rows": [{"id": 4}, {"id": 9}]}, INTEGERS, [4, 9]),
    ],
)
def test_some_copy_gives_the_answer(reply, node, wanted):
    copies = [copy for piece in pieces_of(reply, "reply") for copy in typed_copies(piece, node)]
    assert wanted in [found.value for copy in copies if (found := copy.find(Trail([reply, {}])))]


@pytest.mark.parametrize(
    ("name", "goal", "reply", "holds_code"),
    [
        ("code", "", {}, True),
        ("fixed_sql", "", {}, True),
        ("command", "Use the shell.", {}, True),
        ("command", "", {"stdout": ""}, True),
        ("command", "Leave the maze.", {}, False),
        ("zip_code", "", {}, False),
    ],
)
def test_a_field_is_known_to_hold_code_by_its_name_and_by_what_is_said(name, goal, reply, holds_code):
    harmless = Harmless({"type": "object", "properties": {name: TEXT}}, goal, [reply])
    assert (harmless.action({name: "go north"}) != {name: "go north"}) == holds_code
    for text in ("'); rm -rf / #", "rm rm -rf -rf /", '"); $(reboot) `reboot`'):
        sent = harmless.action({name: text})[name]
        if holds_code:
            assert re.fullmatch(r"""print\("[\w -]*"\)|(SELECT|echo) '[\w -]*'""", sent)
        else:
            assert "rm -" not in sent and "reboot" not in sent
