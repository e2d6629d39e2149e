"""`envlab init`: writes a small OpenEnv environment to edit. `files/` holds its templates."""

import keyword
import re
from importlib import metadata
from pathlib import Path

import jinja2

from envs.core.errors import EnvlabError

TEMPLATES = Path(__file__).with_name("files")
# The folder is a package, which must not hide one that it imports.
TAKEN_NAMES = ("server", "models", "client", "solver", "tests", "openenv", "envlab", "random", "typing", "pydantic")


def init_environment(folder: Path) -> list[Path]:
    """Writes the environment into a new or empty folder, which gives it its name. Returns the files."""
    folder = folder.expanduser()
    name = folder.resolve().name
    package = name.replace("-", "_").lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]*", package) or keyword.iskeyword(package) or package in TAKEN_NAMES:
        raise EnvlabError(f"`{name}` cannot name a Python package. Choose a name such as my_env.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise EnvlabError(f"{folder} exists already, and is left as it is. Choose another name.")

    values = {"package": package, "Name": package.title().replace("_", ""), "openenv": metadata.version("openenv")}
    written = []
    try:
        for template in sorted(TEMPLATES.rglob("*.jinja")):
            path = folder / template.relative_to(TEMPLATES).with_suffix("")
            path.parent.mkdir(parents=True, exist_ok=True)
            text = jinja2.Template(template.read_text("utf-8"), keep_trailing_newline=True).render(values)
            path.write_text(text, "utf-8")
            written.append(path)
    except OSError as error:
        raise EnvlabError(f"Cannot write to {folder}: {error.strerror}.") from error
    return written
