"""Rewrites the tables in settings.md from `RunSpec`: python docs/update_settings.py"""

import json
from pathlib import Path

from training.spec.settings import SETTINGS, choices

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- The rest is written by update_settings.py. -->"


def page() -> str:
    """The page's introduction as it stands, and then one table for each section of the spec."""
    introduction, _, _ = PAGE.read_text("utf-8").partition(MARK)
    sections: dict[str, list[str]] = {"": []}  # The settings outside any section come first.
    for key in SETTINGS:
        section, _, _ = key.rpartition(".")
        sections.setdefault(section, []).append(key)

    lines = [introduction + MARK]
    for section, keys in sections.items():
        title = f"`{section}`" if section else "The run"
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [_row(key) for key in keys]
    return "\n".join(lines) + "\n"


def _row(key: str) -> str:
    field = SETTINGS[key]
    default = "unset" if field.default is None else f"`{json.dumps(field.default)}`"
    meaning = field.description or ""
    if choices(key):
        words = ", ".join(f"`{word}`" for word in choices(key))
        meaning += f" One of {words}."
    return f"| `{key}` | {default} | {meaning} |"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
