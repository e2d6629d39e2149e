"""A real dashboard, and a real Chromium."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import training
from tests.ui.running import Dashboard

LAPTOP = {"width": 1366, "height": 768}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=150_000)


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("dashboard") / "runs"


@pytest.fixture(scope="module")
def dashboard(shared_home):
    with Dashboard(shared_home) as running:
        yield running.url


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address in a new browser. The test fails on a script error or a request that leaves the machine."""
    contexts, problems = [], []

    def refuse(route, on_space):
        if not on_space:  # There, Gradio's own page asks the Hub for its header and its fonts.
            problems.append(route.request.url)
        route.abort()

    def open_page(address, on_space=False, **options):
        contexts.append(browser.new_context(**{"viewport": LAPTOP, "reduced_motion": "reduce"} | options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.route(
            lambda url: url.startswith("http") and urlsplit(url).hostname != "127.0.0.1",
            lambda route: refuse(route, on_space),
        )
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def arrive(visit, dashboard, shared_home, monkeypatch):
    """Opens the module's dashboard, whose runs are then this test's too."""
    monkeypatch.setenv("ENVLAB_HOME", str(shared_home))

    def open_dashboard(query="", **options):
        page = visit(dashboard + query, **options)
        expect(page.get_by_label("Run", exact=True)).to_be_attached()
        return page

    yield open_dashboard
    for run in training.list_runs():
        training.stop(run.id)
