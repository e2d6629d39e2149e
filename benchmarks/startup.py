"""How soon the dashboard answers beside a bare Gradio app, and how soon the page moves after Start.

Usage: python -m benchmarks.startup. It needs the browser that `make setup` installs.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import httpx
from playwright.sync_api import expect, sync_playwright

import training
from benchmarks.trial import print_table
from envs.core.ports import free_port
from training.hub.distribution import PACKAGES

BARE = "import gradio as gr; gr.Interface(str, 'text', 'text', flagging_mode='never', analytics_enabled=False).launch()"
APPS = {"bare": ["-c", BARE], "envlab": [str(PACKAGES / "app.py")]}
TRIES = 3
# Timed in the page, from the click to the first frame with another status, so that the driver's own time is left out.
WATCH = """() => document.addEventListener('click', ({timeStamp}) => {
  const status = document.querySelector('#notice'), shown = status.innerText;
  const look = () => status.innerText === shown
    ? requestAnimationFrame(look) : (window.moved = (performance.now() - timeStamp) / 1000);
  requestAnimationFrame(look);
}, {capture: true, once: true})"""


@contextlib.contextmanager
def launched(arguments: list[str]) -> Iterator[tuple[str, float]]:
    """The app's address, and the seconds until it served its page."""
    port, began = free_port(), time.perf_counter()
    variables = os.environ | {"GRADIO_SERVER_PORT": str(port), "GRADIO_SERVER_NAME": "127.0.0.1"}
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([sys.executable, *arguments], env=variables, stdout=subprocess.DEVNULL) as app:
        try:
            with httpx.Client() as client:
                while app.poll() is None:
                    with contextlib.suppress(httpx.HTTPError):
                        client.get(url).raise_for_status()
                        break
                    time.sleep(0.02)
            yield url, time.perf_counter() - began
        finally:
            app.kill()


def until_it_moves(url: str) -> float:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page()
        page.goto(f"{url}/?tab=train")
        expect(page.locator("#charts .js-plotly-plot").first).to_be_visible(timeout=60_000)
        page.wait_for_timeout(3000)  # A newcomer reads first.
        page.evaluate(WATCH)
        page.get_by_role("button", name="Start", exact=True).click()
        seconds = page.wait_for_function("window.moved").json_value()
        while not (runs := training.list_runs()):
            time.sleep(0.1)
        training.wait(training.stop(runs[0].id).id)
        return seconds


def main() -> None:
    seconds: dict[str, list[float]] = {"bare": [], "envlab": [], "moves": []}
    for _ in range(TRIES):
        for name, arguments in APPS.items():
            with tempfile.TemporaryDirectory() as os.environ["ENVLAB_HOME"], launched(arguments) as (url, waited):
                seconds[name].append(waited)
                if name == "envlab":
                    seconds["moves"].append(until_it_moves(url))
    bare, own, moves = map(statistics.median, seconds.values())
    row = [f"{bare:.1f} s", f"{own:.1f} s", f"{own / bare:.2f}", f"{moves:.1f} s"]
    print_table(["Bare Gradio answers", "envlab answers", "Ratio", "After Start, the page moves"], iter([row]))


if __name__ == "__main__":
    main()
