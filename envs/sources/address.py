"""Reads the text that names an environment, by asking each connector whether it is of its kind."""

import difflib
import os

from envs.core.errors import EnvlabError
from envs.sources.connectors import registry
from envs.sources.connectors.base import Connector
from envs.sources.connectors.spelling import CODE_ENDINGS, DATA_ENDINGS, is_explicit_path, named_file, unquoted


def read_source(text: str) -> Connector:
    """The connector for an ENV. Makes no request, and raises with advice if the text names no environment."""
    text = text.strip()
    for connector_class in registry.CONNECTORS:
        connector = connector_class.recognise(text)
        if connector is not None:
            return connector
    raise EnvlabError(_why_unrecognised(unquoted(text)))


def _why_unrecognised(text: str) -> str:
    file = named_file(text)
    if file is not None:
        if os.path.isfile(os.path.expanduser(file)):  # noqa: PTH111, PTH113 - pathlib raises on some bad names
            return f"{file} is a file, not an environment. {_advice_for_file(file)}"
        return f"There is no file {file}. {_advice_for_file(file)}".strip()
    if is_explicit_path(text):
        return f"There is no folder {text}. Give the folder that holds the server."

    known_names = [name for connector in registry.CONNECTORS for name in connector.known_names]
    nearest = difflib.get_close_matches(text, known_names, 1)
    suggestion = f"Did you mean `{nearest[0]}`? " if nearest else ""
    *kinds, last_kind = [connector.description for connector in registry.CONNECTORS]
    return f"`{text}` is not an environment. {suggestion}Give {', '.join(kinds)}, or {last_kind}."


def _advice_for_file(path: str) -> str:
    name = path.lower()
    if name.endswith(DATA_ENDINGS):
        return ""
    if name.endswith(CODE_ENDINGS):
        return "Name a class, as in file.py:Class, or give the folder that holds the server."
    if name.endswith(".toml"):
        return "Give the environment that its `env.source` names, or the folder that holds the server."
    return "Give the folder that holds the server, a bundled name, a URL, or a Space as owner/name."
