"""Parses a setting's value from the text that people type after `--set KEY=` or into the form."""

import json
import tomllib
from contextlib import suppress
from types import NoneType
from typing import Any, get_args, get_origin

from envs.core.errors import EnvlabError
from envs.core.spec import names_a_table
from training.spec.keys import TASK_KEYS, annotations, kinds, takes_text


class Typed(str):
    """Text that was typed on the command line or into the form, where `null`, numbers and JSON are spelled out."""


def parse_setting(key: str, text: str) -> Any:
    """The value that the text gives a setting. Pydantic validates it later."""
    text = text.strip()
    accepted = kinds(key)
    value = _literal(text)
    if isinstance(value, str) and not value.strip():  # Such as a pair of quotes.
        text = ""
        value = ""
    if NoneType in accepted and text.lower() in ("", "null", "none"):
        return None
    if takes_text(key) or (str in accepted and names_a_table(text)):
        return value if isinstance(value, str) else text
    if list in accepted and not isinstance(value, list):
        return _parse_list(key, text)
    if dict in accepted and not text:
        return {}
    return value


def parse_entry(key: str, text: str) -> Any:
    """The value of one entry of the dict setting `key`, as in `actions.fix.unit=kg`.

    Text that is not `Typed` stays as it is if the dict can hold text. In a dict of text, 2024 stays text too.
    """
    [dict_type] = [member for member in annotations(key) if get_origin(member) is dict]
    _, value_type = get_args(dict_type)
    if value_type in (Any, str) and not isinstance(text, Typed):
        return text
    value = _literal(text)
    if value_type is str and not isinstance(value, str):
        return str(text)
    return value


def _parse_list(key: str, text: str) -> list[Any]:
    """A list that has one item a line, or commas between its items."""
    if text.startswith("["):
        raise EnvlabError(f'`{key}` cannot be {text!r}: write a list as ["a", "b"], or as a, b.')
    item_types = (dict, int, str) if key in TASK_KEYS else (dict, str)
    values = []
    for item in _split_items(text):
        value = _literal(item)
        if item.startswith("{") and isinstance(value, str):
            raise EnvlabError(f"`{key}` has an item that is not JSON: {item!r}. Give one object a line.")
        values.append(value if type(value) in item_types else item)  # Not `isinstance`: a bool is no task id.
    return values


def _split_items(text: str) -> list[str]:
    items = []
    for line in text.splitlines():
        line = line.strip().rstrip(",")
        if line.startswith("{"):  # A JSON object has commas of its own.
            items.append(line)
        else:
            items += line.split(",")
    return [item.strip() for item in items if item.strip()]


def _literal(text: str) -> Any:
    """The text as a JSON or TOML value if it is one, and else as it stands."""
    for parse in (json.loads, _parse_toml_value):
        with suppress(ValueError, TypeError):
            value = parse(text)
            json.dumps(value, allow_nan=False)  # A spec is stored as JSON, which has no date or infinity.
            return value
    return str(text)


def _parse_toml_value(text: str) -> Any:
    return tomllib.loads(f"value = {text}")["value"]
