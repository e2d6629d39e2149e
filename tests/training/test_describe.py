"""What the model is told of the action."""

import pytest

from envs.core.spec import ActionSpec
from envs.schema.space import ActionSpace
from envs.sources.tools import tools_schema
from training.prompts.formats import make_format

ORDER = {"type": "string", "description": "As in A-1004"}
TOOLS = [
    {"name": "refund", "description": "Pay back.\n\nOnce an order.", "inputSchema": {"properties": {"order": ORDER}}},
    {"name": "finish"},
]


def format_of(schema, **settings):
    return make_format(ActionSpace(schema, ActionSpec(**settings)))


@pytest.mark.parametrize(
    ("field", "told"),
    [
        (
            {"type": "object", "description": "The command's options"},
            "x: object of text or number or boolean values - The command's options",
        ),
        ({"properties": {"order": ORDER}}, "x: {order?: text}\n  order - As in A-1004"),
        (
            {"type": "array", "items": ORDER, "minItems": 12, "maxItems": 12},
            "x: [text] - As in A-1004 (exactly 12 items)",
        ),
        ({"type": "number", "minimum": 0.1 + 0.2, "maximum": 1234567.0}, "x: 0.3 to 1234567"),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, "x: number (above 0, up to 1)"),
        ({"enum": list(range(77))}, f"x: {'|'.join(map(str, range(77)))}"),
        ({"enum": list(range(203))}, "|199|... (3 more)"),
        ({"type": "string", "description": "a" * 1005}, "a [5 characters clipped]"),
    ],
)
def test_a_field_is_described_in_full_or_visibly_clipped(field, told):
    assert format_of({"properties": {"x": field}}).instructions.endswith(told)


def test_the_docstring_is_shown_where_it_speaks_of_a_field():
    fields = {"amount": {"type": "number"}}
    assert (
        "cm of water" in format_of({"properties": fields, "description": "Farm.\n\namount: cm of water"}).instructions
    )
    assert "An action" not in format_of({"properties": fields, "description": "An action."}).instructions


def test_a_tools_whole_description_and_its_arguments_reach_the_prompt():
    told = format_of(tools_schema(TOOLS)).instructions
    assert "Pay back. Once an order.\n  arguments.order - As in A-1004" in told
    [one_tool] = format_of(tools_schema(TOOLS), format="tools", tools="one").toolbox.definitions()
    assert "refund: Pay back." in one_tool["function"]["description"]


def test_the_tags_description_reaches_the_tools_that_it_names():
    schema = {"properties": {"verb": {"enum": ["run", "finish"], "description": "run executes code"}}}
    assert format_of(schema, format="tools").toolbox.descriptions["run"] == "run executes code"


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("trading", "buy(quantity: 1 to 1000), sell(quantity: 1 to 1000), hold"),
        (
            "review_one_turn",
            "submit(findings: [{file: text, line: integer, kind: boundary|condition|arithmetic|exception|mutation|"
            "leak|injection|none|default, severity: low|medium|high}]), approve",
        ),
    ],
)
def test_notes_on_a_field_that_the_user_has_narrowed_are_left_out(connected, name, told):
    assert make_format(connected(name).actions).instructions == f"Reply with one action in JSON: {told}"
