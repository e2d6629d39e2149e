"""A confirmation deletes the run that it names, and no other."""

import re
import shutil

from playwright.sync_api import expect

import training
from tests.stored import FORMAT_1
from tests.ui.clicks import choose, press, unfold
from tests.ui.running import Caller
from training.pipeline.launch import rename


def test_a_double_click_deletes_only_the_named_run(shared_home, dashboard, visit, monkeypatch, tmp_path):
    monkeypatch.setenv("ENVLAB_HOME", str(shared_home))
    for name in ("a", "b", "c"):
        shutil.copytree(FORMAT_1, shared_home / f"run-{name}")
        rename(f"run-{name}", f"Trial {name}")
    page = visit(dashboard)
    picker = page.get_by_label("Run", exact=True)
    confirm = page.get_by_role("button", name="Delete it for good")
    expect(picker).not_to_have_value("")
    unfold(page, "Rename, clone or delete")
    press(page, "Delete")
    expect(page.locator("#delete-question")).to_contain_text("Delete Trial c")
    choose(page, "Run", "Trial b")
    expect(confirm).to_be_hidden()

    press(page, "Delete")
    expect(page.locator("#delete-question")).to_contain_text("Delete Trial b")
    page.screenshot(path=tmp_path / "question.png", full_page=True)
    button = confirm.element_handle()
    confirm.dblclick()
    expect(picker).to_have_value(re.compile("^Trial c"), timeout=20_000)
    button.evaluate("button => button.click()")  # A slow second click comes after the picker has moved on.
    expect(confirm).to_be_hidden()
    assert '"error"' not in Caller(dashboard).call("delete", {0: "run-b"})
    assert [run.id for run in training.list_runs()] == ["run-c", "run-a"]


def test_a_run_that_is_no_longer_listed_counts_as_not_picked(dashboard):
    """The page still sends it, in the events that are under way as it is deleted."""
    caller = Caller(dashboard)
    picking = [
        name
        for name, handler in caller.handlers.items()
        if any(caller.components[number].get("label") == "Run" for number in handler["inputs"])
        and not handler["collects_event_data"]
    ]
    assert {"controls", "stop", "resume", "ask_to_delete", "publish"} <= set(picking)
    for name in picking:
        stale = {"Run": "gone", "Before": "gone", "Overlay the reward of these runs": ["gone"], "Family": "gone"}
        assert '"error"' not in caller.call(name, stale), name
