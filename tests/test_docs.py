import re
from pathlib import Path

import training
from docs.update_settings import PAGE, page
from envs.health.report import TITLES
from training.spec.settings import SECTIONS, SETTINGS
from ui.cli import app

ROOT = Path(__file__).parents[1]


def test_the_settings_page_is_what_the_spec_gives():
    assert PAGE.read_text("utf-8") == page(), "Run python docs/update_settings.py"


def test_the_docs_list_the_whole_public_surface():
    reference, checks = ((ROOT / "docs" / name).read_text("utf-8") for name in ("reference.md", "checks.md"))
    commands = [f"envlab {command.name or command.callback.__name__}" for command in app.registered_commands]
    assert [name for name in [*commands, *training.__all__] if f"`{name}" not in reference] == []
    assert [name for name in TITLES if f"`{name}`" not in checks] == []


def test_every_setting_that_a_message_or_a_page_names_exists():
    sources = [path for folder in ("envs", "training", "ui", "docs") for path in (ROOT / folder).rglob("*")]
    text = " ".join(
        path.read_text("utf-8") for path in [*sources, ROOT / "README.md"] if path.suffix in (".py", ".md", ".html")
    )
    named = set(re.findall(rf"`((?:{'|'.join(SECTIONS)})\.[a-z_]+)`", text))
    assert len(named) > 20 and named - set(SETTINGS) <= {"reward.png"}
