"""Many browsers at once, and a dashboard that is killed under them."""

import re
from concurrent.futures import ThreadPoolExecutor

import training
from tests.servers.handwritten import socket
from tests.servers.running import until
from tests.ui.running import Caller, Dashboard


def test_twenty_browsers_play_beside_a_run_that_outlives_its_dashboard(home, serve, tiny, tmp_path):
    (tmp_path / "gate.py").write_text(
        "import pathlib, time\ncalls = []\n"
        "def wait(completions, **kwargs):\n    calls.append(1)\n"
        f"    while len(calls) > 1 and not pathlib.Path({str(tmp_path / 'open')!r}).exists(): time.sleep(0.1)\n"
        "    return [0] * len(completions)\n"
    )
    played = socket(sessions=64, turns=5, show=lambda quiz: {"mine": f"seed{quiz.seed}turn{quiz.turn}"})
    arena, url = serve(played).url, serve(socket(sessions=64)).url
    form = {
        "model.name": tiny,
        "train.steps": "3",
        "train.tasks_per_step": "2",
        "eval.episodes": "2",
        "check.search": "off",
        "reward.shaping": f"{tmp_path}/gate.py:wait",
    }

    def browse(number):
        browser = Caller(dashboard.url)
        shown = browser.call("reset", {"Seed": number}, env=arena)
        assert "Training: step 1 of 3" in browser.views(run=first, tab="train")["status"]
        for _ in range(2):
            shown = browser.call("step", event={"action": '{"kind": "fruit"}'})
        assert sorted(re.findall(r"seed\d+turn\d", shown)) == [f"seed{number}turn{turn}" for turn in range(3)]
        return browser

    with Dashboard(home) as dashboard, ThreadPoolExecutor(20) as threads:
        one, other = Caller(dashboard.url), Caller(dashboard.url)
        list(threads.map(lambda browser: browser.act("start", env=url, edits=form), (one, other)))
        assert len(training.list_runs()) == 2
        first = until(
            lambda: next(
                (run.id for run in training.list_runs() if run.progress.phase == "train" and run.progress.done), None
            )
        )
        [second] = [run for run in training.list_runs() if run.id != first]
        assert second.status == "queued"
        browsers = list(threads.map(browse, range(20)))
        assert len(played.state.open) == 20
        list(threads.map(Caller.leave, browsers))
        until(lambda: not played.state.open, 30)
        browsers[0].act("stop", {"run": second.id})
        assert training.wait(second.id).status == "stopped"
    assert training.get_run(first).status == "running"
    with Dashboard(home, {"ENVLAB_PASSWORD": "sesame", "ENVLAB_DEMO": "1"}) as dashboard:
        visitor = Caller(dashboard.url)
        assert "there is room for one" in visitor.act("start")["error"]
        (tmp_path / "open").touch()
        assert training.wait(first).status == "done" and "Done." in visitor.views(run=first, tab="train")["status"]
        visitor.act("start", env=url, edits=form)
        demo = training.list_runs()[0]
        assert (demo.name, demo.spec.env.source, demo.spec.reward.shaping) == ("Demo", "triage", [])
