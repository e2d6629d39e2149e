"""The dashboard as its users meet it."""

import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

import training
from envs.core.ports import free_port
from tests.schemas import Everything, Nested
from tests.servers.handwritten import http, socket
from tests.servers.quiz import best_action
from tests.servers.running import has_logged, until
from tests.ui.clicks import choose, paste_environment, press, tab, unfold
from tests.ui.hostile import HOSTILE, hostile_run

ALL_PASSED = re.compile(r"Ready to train: \d+ checks passed")


@pytest.fixture
def home(shared_home, monkeypatch):
    monkeypatch.setenv("ENVLAB_HOME", str(shared_home))
    yield shared_home
    for run in training.list_runs():
        training.stop(run.id)


@pytest.fixture
def arrive(visit, dashboard):
    def open_dashboard(query=""):
        page = visit(dashboard + query)
        expect(page.get_by_label("Run", exact=True)).not_to_have_value("")
        return page

    return open_dashboard


def click_point(page, chart, trace, place):
    point = page.locator(f'[data-chart="{chart}"] .trace:has(.point)').nth(trace).locator(".point").nth(place)
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    page.locator(f'[data-chart="{chart}"] .hovertext').first.wait_for()
    page.mouse.down()
    page.mouse.up()


def test_a_first_visit_shows_the_recorded_example(arrive):
    page = arrive()
    expect(page.locator("#status")).to_contain_text("recorded example")
    expect(page.locator("#status")).to_contain_text("envlab train --env triage")
    expect(page.locator("#charts .js-plotly-plot")).to_have_count(7)


def test_a_phone_shows_every_tab_and_nothing_runs_over_its_edge(arrive):
    page = arrive("?run=example")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.get_by_role("tab", name="Episodes")).to_be_visible()
    expect(page.locator('[data-chart="Reward"]')).to_be_visible()
    assert page.locator("#charts").bounding_box()["y"] < page.get_by_label("train.steps").bounding_box()["y"]
    tab(page, "Compare")
    expect(page.locator("#replay .differs")).to_be_visible()
    assert page.locator("#replay").evaluate("(panel) => panel.scrollWidth <= panel.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_check_play_train_compare_and_read_with_a_reload_in_mid_run(arrive, serve, tiny):
    gate = {"open": False}

    def slow(count, message, game):
        return "late" if game.seed and not gate["open"] and has_logged(1) else None

    url, page = serve(socket(fault=slow)).url, arrive()
    paste_environment(page, url)

    tab(page, "Check")
    press(page, "Run the check")
    expect(page.locator("#health .lead")).to_contain_text(ALL_PASSED)

    tab(page, "Play")
    for turn in (1, 2):
        expect(page.locator("#play-lead")).to_contain_text(f"Turn {turn}")
        word = page.locator("#transcript .now dd").first.inner_text().strip()
        page.get_by_label("kind", exact=True).select_option(best_action({"word": word})["kind"])
        press(page, "Step")
    expect(page.locator("#play-lead")).to_contain_text("over (done) after 2 turns, with a score of 2.00")
    press(page, "Undo")
    expect(page.locator("#transcript [data-turn]")).to_have_count(1)

    tab(page, "Train")
    sizes = {"train.steps": "12", "train.tasks_per_step": "2", "train.group_size": "1", "eval.episodes": "8"}
    for key, value in {"model.name": tiny, **sizes}.items():
        page.get_by_label(key).fill(value)
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("train.group_size cannot be 1")
    page.get_by_label("train.group_size").fill("4")
    expect(page.locator("#command")).to_have_text(
        f"envlab train --env {url} --set model.name={tiny} --set train.steps=12 "
        "--set train.tasks_per_step=2 --set train.group_size=4 --set eval.episodes=8"
    )
    page.get_by_role("button", name="Start", exact=True).dblclick()
    expect(page.locator("#status")).to_contain_text(re.compile(r"step [1-9]\d* of 12, about .* left"))
    page.get_by_label("name", exact=False).first.fill("half typed")
    shown = page.locator("#status").inner_text()
    expect(page.locator("#status")).not_to_have_text(shown)
    expect(page.get_by_label("name", exact=False).first).to_have_value("half typed")

    page.reload()
    expect(page.locator("#status")).to_contain_text("of 12")
    expect(page.locator('[data-chart="Reward"] .point').first).to_be_visible()
    press(page, "Stop")
    expect(page.locator("#status")).to_contain_text("Stopped after step")
    gate["open"] = True
    press(page, "Resume")
    expect(page.locator("#status")).to_contain_text("Done.", timeout=120_000)
    expect(page.locator("#log")).to_contain_text("Step 12/12")

    [run] = training.list_runs()
    tab(page, "Compare")
    expect(page.locator("#verdict .lead")).to_contain_text(run.report.sentence)
    tab(page, "Episodes")
    sequence = page.locator(".sequences button").last
    count = sum(episode.sequence == sequence.inner_text() for episode in training.episodes(run.id, "train"))
    sequence.click()
    expect(page.locator("#episode-list")).to_contain_text(re.compile(rf"^\s*{count} episode"))
    page.locator("#episode-list tr[data-pick]").first.click()
    expect(page.locator("#episode .chosen").nth(1)).to_be_visible()

    tab(page, "Train")
    unfold(page, "Rename, clone or delete")
    press(page, "Clone")
    expect(page.locator("#command")).to_contain_text(f"--env {url} --set model.name={tiny}")
    page.get_by_label("New name").fill("first try")
    press(page, "Rename")
    expect(page.get_by_label("Run", exact=True)).to_have_value(re.compile("^first try"))
    press(page, "Delete")
    expect(page.get_by_role("button", name="Delete it for good")).to_be_visible()
    assert len(training.list_runs()) == 1
    press(page, "Delete it for good")
    until(lambda: training.list_runs() == [], 20)


def test_a_flaw_in_a_folder_is_found_and_is_gone_after_an_edit_and_a_restart(arrive, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "servers", tmp_path / "tests" / "servers")
    source = "from tests.servers.handwritten import socket\nprint('opening')\napp = socket({})\n"
    (tmp_path / "app.py").write_text(source.format("show=lambda quiz: {'hint': quiz.answer}"))
    page = arrive()
    paste_environment(page, str(tmp_path))
    tab(page, "Check")
    press(page, "Run the check")
    expect(page.locator("#health")).to_contain_text("Copying the observation's hint")
    expect(page.locator("#health .lead")).to_contain_text("The reward may be exploitable. Sending hint as kind")
    press(page, "Replay it in Play")
    expect(page.locator("#play-lead")).to_contain_text("over (done) after 2 turns, with a score of 2.00")
    tab(page, "Check")
    expect(page.locator("#server-log")).to_contain_text("opening")
    (tmp_path / "app.py").write_text(source.format(""))
    press(page, "Restart")
    expect(page.locator("#health .lead")).to_contain_text(ALL_PASSED)


def test_a_bad_address_is_a_plain_message_in_every_tab(arrive):
    page = arrive()
    paste_environment(page, f"localhost:{free_port()}")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("Nothing answers at")
    tab(page, "Play")
    expect(page.get_by_role("alert")).to_contain_text("Nothing answers at")
    tab(page, "Check")
    press(page, "Run the check")
    expect(page.get_by_role("alert")).to_contain_text("Fix this first: Nothing answers at")


def test_the_status_is_no_error_before_a_run_is_picked(arrive):
    page = arrive()
    page.route("**/queue/join*", lambda route: None)
    page.reload()
    page.wait_for_function("window.envlabLive")
    page.evaluate("envlabLive.repaint()")
    expect(page.locator("#status")).to_contain_text("Press Start")


def test_each_browser_has_its_own_episode(arrive):
    first, second = arrive("?tab=play"), arrive("?tab=play")
    choose(first, "Task", "scenario=release_week")
    press(first, "Reset")
    expect(first.locator("#transcript")).to_contain_text("Merge if checks pass")
    choose(first, "Let a policy play", "oracle")
    press(first, "To the end")
    expect(first.locator("#play-lead")).to_contain_text("with a score of 1.00")
    press(second, "Step")
    expect(second.locator("#transcript [data-turn]")).to_have_count(1)
    unfold(second, "The exact prompt")
    expect(second.locator("#prompt")).to_contain_text("<|im_start|>assistant")


def test_a_browser_is_told_who_holds_a_one_episode_server_and_gets_it_when_they_leave(arrive, serve):
    url, pages = serve(http()).url, [arrive(), arrive()]
    for page, shown in zip(pages, ("Turn 1", "Play in a browser holds it"), strict=True):
        paste_environment(page, url)
        tab(page, "Play")
        expect(page.get_by_text(shown)).to_be_visible()
    pages[0].close()
    until(
        lambda: (
            press(pages[1], "Reset") or pages[1].wait_for_timeout(500) or pages[1].get_by_text("Turn 1").is_visible()
        ),
        60,
    )


def test_the_action_form_builds_nested_unions_lists_and_free_objects(arrive, serve):
    received, page = [], arrive()
    for model in (Nested, Everything):
        app = socket(
            turns=9,
            pay=lambda quiz, action, right: received.append(action) or 0,
            documents={"/schema": {"action": model.model_json_schema()}},
        )
        tab(page, "Train")
        paste_environment(page, serve(app).url)
        tab(page, "Play")
        form = page.locator("#action-form")
        if model is Nested:
            for depth, kind in enumerate(("first", "second", "deepest")):
                form.locator("select:visible").nth(depth).select_option(kind)
            form.get_by_label("size").fill("2")
        else:
            form.get_by_label("lane").select_option("10")
            form.get_by_label("share").fill("0.5")
            form.get_by_label("code").fill("AB-1")
            press(page, "Add to findings")
            form.get_by_label("why").fill("off by one")
            press(page, "Add to options")
            form.get_by_label("options key").fill("mode")
            form.get_by_label("options value", exact=True).fill("fast")
        press(page, "Step")
        expect(page.locator("#transcript [data-turn]")).to_have_count(1)
        action = model.model_validate(received[-1])
        if model is Nested:
            assert action.inner.inner.inner.size == 2
    assert (action.lane, action.findings[0].why, action.options, action.day) == (
        10,
        "off by one",
        {"mode": "fast"},
        None,
    )
    page.get_by_label("Raw JSON").check()
    page.get_by_label("Action as JSON").fill('{"anything": 1}')
    press(page, "Step")
    until(lambda: received[-1] == {"anything": 1}, 20)


def test_a_task_opens_side_by_side_and_replays_turn_by_turn(arrive):
    page, report = arrive("?run=example&tab=compare"), training.get_run("example").report
    page.locator("#verdict .chip").nth(3).click()
    replay = page.locator("#replay")
    expect(replay).to_contain_text(report.tasks[3].task)
    expect(replay.locator(".differs")).to_have_count(1)
    expect(replay.locator(".differs .action")).to_have_count(2)
    press(page, "▶ Play")
    expect(replay.locator("[data-turn]").nth(4)).to_be_hidden()
    expect(replay.locator("[data-turn]").last).to_be_visible()
    expect(replay.locator("[data-running]").last).to_have_text(f"{report.tasks[3].after:.2f}")

    unfold(page, "Compare other runs")
    mixed = training.compare("example:random", "example:blind")
    choose(page, "Before", "Example run · triage: random")
    expect(page.locator("#verdict .lead")).to_contain_text(f"went from {mixed.before.mean:.2f}")
    choose(page, "After", "Example run · triage: blind")
    expect(page.locator("#verdict .lead")).to_contain_text(mixed.sentence)
    expect(page.locator("#verdict .chip.tie").first).to_be_visible()
    page.get_by_role("button", name="Regressions").click()
    worse = next(task for task in mixed.tasks if task.after < task.before)
    expect(replay).to_contain_text(worse.task)
    expect(page.locator("#verdict .chip.tie").first).to_be_hidden()

    with page.expect_download() as download:
        page.locator("a[download='spec.toml']").click()
    assert 'source = "triage"' in download.value.path().read_text()


def test_episodes_filter_and_sort_and_a_link_reopens_one(arrive):
    page, logged = arrive("?run=example"), list(training.episodes("example"))
    listing = page.locator("#episode-list")

    def shows(keep):
        count = sum(map(bool, map(keep, logged)))
        assert 1 < count < len(logged)
        expect(listing).to_contain_text(re.compile(rf"^\s*{count} episodes"))

    click_point(page, "Reward", 0, 0)
    shows(lambda e: (e.phase, e.step) == ("train", 1))
    page.get_by_label("Text", exact=True).fill("merge_pr")
    shows(lambda e: (e.phase, e.step) == ("train", 1) and "merge_pr" in e.turns[0].completion)
    for label in ("Text", "Step"):
        page.get_by_label(label, exact=True).fill("")
    unfold(page, "More filters")
    page.get_by_label("Lowest score").fill("0.5")
    shows(lambda e: e.phase == "train" and e.score >= 0.5)
    choose(page, "Phase", "any")
    choose(page, "End reason", "one_turn")
    choose(page, "Family", "quiet_day")
    page.get_by_label("Task contains").fill("seed=")
    choose(page, "Sort by", "highest advantage")
    shows(lambda e: e.end_reason == "one_turn" and e.score >= 0.5)
    best = f"{max(e.advantage or 0 for e in logged):+.2f}"
    expect(listing.locator("tr[data-pick]").first).to_contain_text(best)

    listing.locator("tr[data-pick]").first.click()
    expect(page.locator("#episode .member").nth(1)).to_be_visible()
    until(lambda: page.wait_for_timeout(50) or "episode" in parse_qs(urlsplit(page.url).query), 20)
    linked = arrive(f"?{urlsplit(page.url).query}")
    expect(linked.locator("#episode h3")).to_have_text(page.locator("#episode h3").inner_text())
    expect(linked.locator("#episode-list tr[data-pick]").first).to_be_visible()


def test_text_from_a_run_stays_text(arrive, home):
    page = arrive(f"?run={hostile_run(home)}&tab=compare")
    expect(page.locator("#replay")).to_contain_text(HOSTILE)
    tab(page, "Train")
    expect(page.locator('[data-chart="Reward parts, per turn"] .legendtext').first).to_contain_text("<img")
    tab(page, "Episodes")
    page.locator("#episode-list tr[data-pick]").first.click()
    expect(page.locator("#episode")).to_contain_text(HOSTILE)
    assert page.locator(".envlab img, .envlab a:not(.download), .envlab script").count() == 0


def test_the_exported_report_works_with_the_network_off(visit, home, tmp_path):
    [path] = training.export("example", "report", tmp_path)
    page, run = visit(path.as_uri(), offline=True), training.get_run("example")
    expect(page.locator(".lead")).to_contain_text(run.report.sentence)
    expect(page.locator(".js-plotly-plot")).to_have_count(10)
    expect(page.locator(".check")).to_have_count(len(run.health.checks))
    page.locator(".chip").nth(5).click()
    expect(page.locator(".replay:visible")).to_contain_text(run.report.tasks[5].task)
    press(page, "▶ Play")
    expect(page.locator(".replay:visible [data-turn]").nth(4)).to_be_hidden()

    [path] = training.export(hostile_run(home), "report", tmp_path / "hostile.html")
    page = visit(path.as_uri(), offline=True)
    expect(page.locator(".replay:visible")).to_contain_text(HOSTILE)
    assert page.locator("main img, main a, main script").count() == 0


def test_an_upload_is_read_at_once_and_can_be_played(arrive):
    page, rows = arrive(), "".join(f"Issue {n};{('crash', 'docs')[n % 2]}\n" for n in range(16))
    unfold(page, "your own data")
    for header, shown in (("Name;Label", "no column `?title"), ("Title;Label", "12 tasks to train on, and 4 held out")):
        file = {"name": "my issues.csv", "mimeType": "text/csv", "buffer": f"{header}\n{rows}".encode()}
        page.get_by_label("Your own issues").set_input_files(file)
        expect(page.locator("#upload")).to_contain_text(re.compile(shown))
    expect(page.locator("#command")).to_contain_text(re.compile(r"--env triage --set env.data=\S+my_issues.csv\s*$"))
    tab(page, "Play")
    expect(page.locator("#about")).to_contain_text("crash|docs")


def test_play_offers_an_office_episodes_files(arrive):
    page = arrive()
    paste_environment(page, "office")
    tab(page, "Play")
    expect(page.locator("#transcript a")).to_have_count(1)
    page.get_by_label("code", exact=True).fill("open('note.txt', 'w').write('written in the sandbox')")
    press(page, "Step")
    with page.expect_download() as download:
        page.get_by_role("link", name="note.txt").click()
    assert download.value.path().read_text() == "written in the sandbox"


def test_a_class_shows_its_traceback_and_the_next_check_and_reset_play_its_edit(arrive, tmp_path):
    sound = (Path(__file__).parents[2] / "examples" / "trl_class" / "thermostat.py").read_text()
    file = tmp_path / "thermostat.py"
    file.write_text(sound.replace("self.turns += 1", "self.turns += {'up': 1}[direction]  # <b>bold</b>"))
    page = arrive()
    paste_environment(page, f"{file}:Thermostat")
    tab(page, "Check")
    press(page, "Run the check")
    expect(page.locator("#health")).to_contain_text("Your code raised KeyError: 'down'")
    expect(page.locator("#health pre").first).to_contain_text("[direction]  # <b>bold</b>")

    file.write_text(sound.replace("It is", "The dial says"))
    press(page, "Run the check")
    expect(page.locator("#health")).to_contain_text(ALL_PASSED)
    tab(page, "Play")
    press(page, "Reset")
    expect(page.locator("#transcript")).to_contain_text("The dial says")
