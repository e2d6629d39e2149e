"""Finished runs open from a home that is mounted read-only."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.stored import FORMAT_1
from tests.ui.clicks import press, tab
from tests.ui.running import Dashboard

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read_only(home):
    """The words that run a command with the home read-only. One run has its log beside it, as after a crash."""
    words = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--ro-bind", str(home), str(home)]
    shutil.copytree(FORMAT_1, home / "run-a")
    with closing(sqlite3.connect(home / "run-a" / "run.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        with connection:
            connection.execute("""UPDATE state SET value = '"Renamed"' WHERE key = 'name'""")
        shutil.copytree(home / "run-a", home / "run-b")
        shutil.copytree(home / "run-a", home / "run-c", ignore=shutil.ignore_patterns("*-shm"))
    if not shutil.which("bwrap") or subprocess.run([*words, "true"]).returncode:
        pytest.skip("bwrap cannot mount here")
    return words


def test_the_command_lists_compares_and_exports(read_only, tmp_path):
    def envlab(*arguments):
        command = [*read_only, sys.executable, "-m", "envlab"]
        result = subprocess.run([*command, *arguments, "--json"], cwd=ROOT, capture_output=True, text=True)
        assert "Traceback" not in result.stderr
        return json.loads(result.stdout)

    assert [(run["status"], run["name"]) for run in envlab("runs")] == [("done", "Renamed")] * 3
    assert envlab("compare", "run-a:before", "run-c")["paired"]
    for run in ("run-a", "example"):
        [path] = envlab("export", run, "--out", str(tmp_path / run))["files"]
        assert Path(path).stat().st_size > 10_000
        assert "Give a path with `--out`" in envlab("export", run)["error"]


def test_the_dashboard_shows_them_and_says_why_they_cannot_change(read_only, home, visit):
    with Dashboard(home, prefix=read_only) as dashboard:
        for run in ("example", "run-a"):
            page = visit(f"{dashboard.url}?run={run}&tab=compare")
            expect(page.locator("#verdict .sentence")).to_contain_text("held-out")
            assert httpx.get(f"{dashboard.url}envlab/export/{run}/report.html", timeout=60).is_success
        tab(page, "Train")
        expect(page.locator("#status")).to_contain_text("Done.")
        tab(page, "Runs")
        row = page.locator('[data-run="run-a"]')
        row.get_by_text("Rename", exact=True).click()
        row.get_by_label("New name").fill("Other")
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text("The run run-a is read-only")
