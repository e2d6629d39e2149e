"""Rewrites the tables in settings.md from RunSpec: python docs/update_settings.py"""

import json
from itertools import groupby
from pathlib import Path

from training.spec.settings import SETTINGS, choices

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- The rest is written by update_settings.py. -->"


def page() -> str:
    lines = [PAGE.read_text("utf-8").partition(MARK)[0] + MARK]
    by_section = groupby(SETTINGS.items(), lambda item: item[0].rpartition(".")[0])
    for section, settings in sorted(
        ((name, list(items)) for name, items in by_section), key=lambda each: bool(each[0])
    ):
        lines += [
            "",
            f"## {f'`{section}`' if section else 'The run'}",
            "",
            "| Key | Default | Meaning |",
            "|---|---|---|",
        ]
        for key, field in settings:
            default = "unset" if field.default is None else f"`{json.dumps(field.default)}`"
            options = f" One of {', '.join(f'`{name}`' for name in choices(key))}." if choices(key) else ""
            lines.append(f"| `{key}` | {default} | {field.description}{options} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
