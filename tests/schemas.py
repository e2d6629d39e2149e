"""Action types of every shape that real environments use, and a strategy for arbitrary schemas."""

import datetime
import enum
from pathlib import Path
from typing import Annotated, Any, Literal

from hypothesis import strategies as st
from openenv.core.env_server import Action
from pydantic import BaseModel, Field


class Colour(enum.StrEnum):
    RED = "red"
    REDDISH = "reddish"


class Lane(enum.IntEnum):
    LEFT = 1
    RIGHT = 10


class Finding(BaseModel):
    line: int = Field(ge=1, le=500)
    why: str = Field(min_length=3, max_length=40)


class Everything(Action):
    colour: Colour
    lane: Lane
    share: float = Field(gt=0, lt=1)
    count: int
    maybe: int | None
    urgent: bool = False
    findings: list[Finding]
    options: dict[str, Any]
    place: tuple[int, Literal["x", "y"]]
    tags: set[int]
    code: str = Field(pattern=r"^[A-Z]{2}-[0-9]{1,3}$")
    day: datetime.date | None = None
    path: Path | None = None


class Flat(Action):
    verb: Literal["go", "stop"] = "go"
    speed: int | None = Field(None, ge=10, le=100)
    note: str = ""


class Leaf(BaseModel):
    type: Literal["leaf"] = "leaf"


class Deepest(BaseModel):
    size: int = Field(ge=0, le=3)
    type: Literal["deepest"] = "deepest"


class Second(BaseModel):
    type: Literal["second"] = "second"
    inner: Annotated[Leaf | Deepest, Field(discriminator="type")]


class First(BaseModel):
    type: Literal["first"] = "first"
    inner: Annotated[Leaf | Second, Field(discriminator="type")]


class Nested(Action):
    inner: Annotated[Leaf | First, Field(discriminator="type")]


class Branch(BaseModel):
    name: Literal["a", "b"]
    children: list["Branch"] = []


class Tree(Action):
    root: Branch


MODELS = [Everything, Flat, Nested, Tree]


def _bounded(kind, low, span, exclusive):
    return {"type": kind, "exclusiveMinimum" if exclusive else "minimum": low, "maximum": low + span}


def _object(fields, required_count):
    required = list(fields)[:required_count]
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


_names = st.text('abc_é" ', min_size=1, max_size=4)
_scalars = st.one_of(
    st.sampled_from([{"type": kind} for kind in ("string", "integer", "number", "boolean", "null", "object")] + [{}]),
    st.builds(
        _bounded, st.sampled_from(["integer", "number"]), st.integers(-50, 50), st.integers(1, 2000), st.booleans()
    ),
    st.builds(
        lambda low, span: {"type": "string", "minLength": low, "maxLength": low + span},
        st.integers(0, 9),
        st.integers(0, 9),
    ),
    st.builds(lambda unit: {"type": "integer", "multipleOf": unit, "minimum": 1, "maximum": 90}, st.integers(1, 20)),
    st.builds(
        lambda values: {"enum": values}, st.lists(_names | st.integers(-9, 120), min_size=1, max_size=4, unique=True)
    ),
)
_values = st.recursive(
    _scalars,
    lambda inner: st.one_of(
        st.builds(
            lambda item, min_items: {"type": "array", "items": item, "minItems": min_items}, inner, st.integers(0, 2)
        ),
        st.builds(lambda members: {"anyOf": members}, st.lists(inner, min_size=2, max_size=3)),
        st.builds(_object, st.dictionaries(_names, inner, max_size=3), st.integers(0, 3)),
    ),
    max_leaves=5,
)
action_schemas = st.builds(_object, st.dictionaries(_names, _values, min_size=1, max_size=3), st.integers(0, 3))
