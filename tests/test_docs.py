"""The docs keep up with the code."""

import re
from pathlib import Path

import envlab
import training
from docs.update_settings import PAGE, page
from envs.health.registry import CHECKS
from training.spec import trl_options
from training.spec.settings import SECTIONS, SETTINGS
from ui.cli import app

ROOT = Path(__file__).parents[1]


def test_the_settings_page_is_what_the_spec_gives():
    assert PAGE.read_text("utf-8") == page(), "Run python docs/update_settings.py"


def test_the_reference_lists_every_command_and_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    commands = [f"envlab {command.name or command.callback.__name__}" for command in app.registered_commands]
    assert [name for name in [*commands, *training.__all__] if f"`{name}" not in reference] == []


def test_every_check_has_a_row_that_says_whether_it_blocks_and_whether_it_is_cheap():
    lines = (ROOT / "docs" / "checks.md").read_text("utf-8").splitlines()
    for definition in CHECKS:
        rows = [line for line in lines if line.startswith(f"| `{definition.id}` |")]
        assert len(rows) == 1, f"Give {definition.id} one row in docs/checks.md"
        *_, at_worst, cheap = (cell.strip() for cell in rows[0].strip("|").split("|"))
        assert (at_worst == "blocks") == definition.blocks_training, definition.id
        assert (cheap == "yes") == definition.is_cheap, definition.id


def test_every_setting_that_a_message_or_a_page_names_exists():
    sources = [path for folder in ("envs", "training", "ui", "docs") for path in (ROOT / folder).rglob("*")]
    files = [path for path in [*sources, ROOT / "README.md"] if path.suffix in (".py", ".md", ".html")]
    text = " ".join(path.read_text("utf-8") for path in files)
    named = set(re.findall(rf"`((?:{'|'.join(SECTIONS)})\.[a-z_]+)`", text))
    assert len(named) > 20
    assert named - set(SETTINGS) <= {"reward.png", "train.ipynb", "prompt.txt"}  # These are names of files.


def test_import_envlab_offers_the_names_of_import_training():
    assert envlab.__all__ == training.__all__
    assert all(getattr(envlab, name) is getattr(training, name) for name in training.__all__)


def test_the_page_for_trl_users_places_every_option():
    text = (ROOT / "docs" / "from-trl.md").read_text("utf-8")
    options = [*trl_options.PASSED, *trl_options.OWNED, *trl_options.IGNORED]
    assert [name for name in options if f"`{name}`" not in text] == []


def test_every_link_between_pages_leads_to_a_page_and_a_heading():
    broken = []
    for source in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source.read_text("utf-8")):
            target = source.parent / path if path else source
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{source.name}: {path}#{anchor}")
    assert broken == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
