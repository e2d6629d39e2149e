"""Writes a user's files."""

import textwrap


def write(folder, files):
    """Writes each text, without its indent, under its relative path. Returns the folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), "utf-8")
    return folder
