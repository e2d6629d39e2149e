"""Keeps secrets, and the folders of the machine, out of a submission's text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from markupsafe import escape

from envs.core.secrets import MIN_SECRET_CHARS, secret_values
from envs.user_code.reference import SPELLING
from training.hub.distribution import PACKAGES
from training.spec.run_spec import RunSpec
from training.spec.settings import flatten
from training.spec.spec_file import PATH_KEYS
from training.store.home import home

ELLIPSIS = "…"
# The settings that may name a file or a folder.
FILE_KEYS = (
    *PATH_KEYS,
    "env.python",
    "model.name",
    "model.adapter",
    "sft.teacher",
    "train.accelerate_config",
    "check.exploits",
)
SECRET_ARGUMENT = re.compile(r"(api.?key|access.?key|secret|password|token|authorization)$", re.IGNORECASE)
# The folder in a line of a traceback, whose quote may be escaped for HTML or JSON. The run may be another machine's.
TRACEBACK_FOLDER = re.compile(r'(File (?:"|\\?&#34;|\\"))/(?:(?!&#34;)[^"\n])*(?=/)')


class Redactor:
    """Called on a text, it replaces each secret by its name, and each folder of the machine by an ellipsis."""

    def __init__(self, spec: RunSpec) -> None:
        self.secrets = secret_values()
        self.secrets |= {name: text for name, text in _texts(spec.env.arguments) if is_secret_argument(name, text)}
        self._secrets = _by_spelling({value: f"[{name}]" for name, value in self.secrets.items()})
        self._paths = _by_spelling(_shortened_paths(spec))
        self._secret = re.compile(_any_of(self._secrets))
        # A path does not begin within a word or a URL, but it may follow the \n of a JSON string.
        self._path = re.compile(rf"(?:(?<![\w.{ELLIPSIS}-])|(?<=\\n))(?:{_any_of(self._paths)})(?![\w-])")

    def __call__(self, text: str) -> str:
        text = self._secret.sub(lambda match: self._secrets[match[0]], text)
        text = TRACEBACK_FOLDER.sub(rf"\1{ELLIPSIS}", text)
        return self._path.sub(lambda match: self._paths[match[0]], text)


def is_secret_argument(name: str, value: str) -> bool:
    """Whether an entry of `env.arguments` is a credential, going by its name."""
    return bool(SECRET_ARGUMENT.search(name)) and len(value) >= MIN_SECRET_CHARS


def is_path(text: str) -> bool:
    return PurePath(text).is_absolute() or text.startswith("~/")


def _shortened_paths(spec: RunSpec) -> dict[str, str]:
    """The paths that the spec names, the folders above them, and envlab's own, each with what stands for it."""
    settings = flatten(spec)
    named = _texts({key: settings[key] for key in FILE_KEYS if not _is_list_of_tasks(key, settings[key])})
    texts = [text for _, text in [*named, *_texts(spec.env.arguments)] if is_path(text)]
    paths = [PurePath(text.rpartition(":")[0] if SPELLING.fullmatch(text) else text) for text in texts]
    folders = {home(), PACKAGES, *(folder for path in paths for folder in path.parents)}
    # A folder such as /tmp tells nothing of the machine, and an environment may well speak of its own.
    telling = [folder for folder in folders if len(folder.parts) > 2]
    shortened = {str(path): f"{ELLIPSIS}/{path.name}" for path in paths if path.name}
    return {str(folder): ELLIPSIS for folder in [*telling, Path.home()] if folder.name} | shortened


def _is_list_of_tasks(key: str, value: Any) -> bool:
    return key.endswith("tasks") and isinstance(value, list)


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a JSON value, with the nearest key above it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)


def _by_spelling(replacements: dict[str, str]) -> dict[str, str]:
    """The replacements, for the text as it is and as it would be written in JSON, in a command and in HTML."""
    spelt: dict[str, str] = {}
    for text, replacement in replacements.items():
        for original, new in zip(_spellings(text), _spellings(replacement), strict=True):
            spelt.setdefault(original, new)
    return spelt


def _spellings(text: str) -> list[str]:
    plain = [text, json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1]]
    quoted = [*plain, *(each.replace("'", "'\"'\"'") for each in plain)]  # as `shlex.quote` has it
    return [*quoted, *(str(escape(each)) for each in quoted)]


def _any_of(texts: dict[str, str]) -> str:
    """A pattern for the longest of the texts that matches. With no texts, it matches nothing."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
