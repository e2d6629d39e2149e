"""The judge's first screen, and reading results: Compare, Episodes, the table of runs and the offline report."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

import training
from tests.stored import FORMAT_1
from tests.ui.clicks import address_of, press, tab, unfold
from tests.ui.hostile import HOSTILE, hostile_run
from tests.ui.running import Caller
from training.pipeline.launch import rename
from training.store.home import open_run

PHONE = {"width": 390, "height": 800}


def click_point(page, chart, trace, place):
    point = page.locator(f'[data-chart="{chart}"] .trace:has(.point)').nth(trace).locator(".point").nth(place)
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    page.locator(f'[data-chart="{chart}"] .hovertext').first.wait_for()
    page.mouse.down()
    page.mouse.up()


@pytest.fixture
def trials(arrive, shared_home):
    """Three stored runs on another environment than the example's."""
    for name in "abc":
        shutil.copytree(FORMAT_1, shared_home / f"run-{name}")
        rename(f"run-{name}", f"Trial {name}")
    yield
    for name in "abc":
        shutil.rmtree(shared_home / f"run-{name}", ignore_errors=True)


def expect_the_story(page):
    story = page.locator(".story")
    for words in (
        "triage",
        "SmolLM2-135M-Instruct",
        "Triage a software project",
        "rose from 0.01 to 1.00",
        "Blind play",
    ):
        expect(story.get_by_text(words).first).to_be_in_viewport(ratio=1)
    expect(story).to_contain_text("between +0.87 and +1.00")
    actions = page.locator(".replay:visible .current .action")
    for side in range(2):
        expect(actions.nth(side)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("options", [{}, {"viewport": PHONE, "color_scheme": "dark"}])
def test_the_first_screen_tells_the_story_without_a_click_and_so_does_the_offline_report(
    arrive, visit, tmp_path, options
):
    page = arrive("?run=example", **options)
    expect_the_story(page)
    for name, shown in {"Runs": "#runs table", "Episodes": "#episode-list table", "Train": "#charts .point"}.items():
        tab(page, name)
        expect(page.locator(shown).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
    [path] = training.export("example", "report", tmp_path)
    expect_the_story(visit(path.as_uri(), offline=True, **options))


def test_a_replay_plays_by_itself_and_a_picked_task_survives_a_reload_and_back(arrive):
    page, report = arrive("?run=example", reduced_motion="no-preference"), training.get_run("example").report
    replay, turn = page.locator("#replay"), page.locator("#replay [data-turn]:visible")
    expect(turn).to_contain_text("Turn 2 of")
    press(page, "All turns")
    expect(turn).to_have_count(replay.locator("[data-turn]").count())

    for number in (3, 7):
        page.locator("#tasks .chip").nth(number).click()
        expect(replay).to_contain_text(report.tasks[number].task)
    page.reload()
    expect(replay).to_contain_text(report.tasks[7].task)
    page.go_back()
    expect(replay).to_contain_text(report.tasks[3].task)


def test_another_comparison_has_names_an_address_its_wrong_tasks_and_its_own_report(arrive, visit, tmp_path):
    page, mixed = arrive("?run=example"), training.compare("example:random", "example:blind")
    unfold(page, "Compare other runs")
    page.get_by_label("Before", exact=True).select_option("example:random")
    page.get_by_label("After", exact=True).select_option("example:blind")
    headline = "Blind play scores higher than Random play: 0.22 against 0.02."
    expect(page.locator("#story .lead")).to_contain_text(headline)
    page.get_by_role("button", name="Still wrong").click()
    wrong = sum(task.after < mixed.success_threshold for task in mixed.tasks)
    expect(page.locator('.tasks[data-show="wrong"] .chip:visible')).to_have_count(wrong)

    linked = arrive(page.evaluate("location.search"))
    expect(linked.locator("#verdict .sentence")).to_contain_text(mixed.sentence)
    with linked.expect_download() as download:
        linked.get_by_role("link", name="report.html").click()
    download.value.save_as(tmp_path / "report.html")
    offline = visit((tmp_path / "report.html").as_uri(), offline=True)
    expect(offline.locator(".story .lead")).to_contain_text(headline)
    offline.locator(".chip").nth(5).click()
    expect(offline.locator(".replay:visible")).to_contain_text(mixed.tasks[5].task)
    expect(offline.locator(".js-plotly-plot")).to_have_count(10)
    expect(offline.locator(".check")).to_have_count(len(training.get_run("example").health.checks))


def test_episodes_filter_and_sort_and_a_link_or_a_download_keeps_the_filters(arrive):
    page, logged = arrive("?run=example&tab=train"), list(training.episodes("example"))
    listing = page.locator("#episode-list")

    def shows(keep):
        count = sum(map(bool, map(keep, logged)))
        assert 1 < count < len(logged)
        expect(listing).to_contain_text(re.compile(rf"^\s*{count} episodes"))
        return count

    click_point(page, "Reward", 0, 0)
    shows(lambda e: (e.phase, e.step) == ("train", 1))
    page.get_by_label("Text", exact=True).fill("merge_pr")
    shows(lambda e: (e.phase, e.step) == ("train", 1) and "merge_pr" in e.turns[0].completion)
    page.get_by_label("Step", exact=True).fill("50")
    expect(listing).to_contain_text("has the training episodes of steps 1 and 100.")
    for label in ("Text", "Step"):
        page.get_by_label(label, exact=True).fill("")
    unfold(page, "More filters")
    page.get_by_label("Lowest score").fill("0.5")
    shows(lambda e: e.phase == "train" and e.score >= 0.5)
    for label, value in {"Phase": "", "End reason": "one_turn", "Family": "quiet_day"}.items():
        page.get_by_label(label, exact=True).select_option(value)
    page.get_by_label("Sort by").select_option("highest advantage")
    count = shows(lambda e: e.end_reason == "one_turn" and e.score >= 0.5)
    expect(listing.locator("tr[data-pick]").first).to_contain_text(f"{max(e.advantage or 0 for e in logged):+.2f}")

    listing.locator("tr[data-pick]").first.click()
    expect(page.locator("#episode .member").nth(1)).to_be_in_viewport()
    linked = arrive(page.evaluate("location.search"), viewport=PHONE)
    expect(linked.locator("#episode h3")).to_have_text(page.locator("#episode h3").text_content())
    expect(linked.locator("#episode h3")).to_be_in_viewport()
    expect(linked.get_by_label("Lowest score")).to_have_value("0.5")
    with linked.expect_download() as download:
        linked.get_by_role("link", name="These as JSONL").click()
    scores = [json.loads(line)["score"] for line in download.value.path().read_text().splitlines()]
    assert len(scores) == count and min(scores) >= 0.5


def test_runs_are_picked_compared_and_renamed_in_one_table_by_keyboard_alone(arrive, trials):
    page = arrive("?run=example")

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(80):
            if control.evaluate("control => control === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail("Tab does not reach it.")

    tab_to(page.get_by_role("tab", name="Episodes"))
    page.keyboard.press("ArrowRight")
    expect(page.locator('[data-run="example"]')).to_contain_text(re.compile(r"triage.*SmolLM2.*done.*\+0\.99", re.S))
    tab_to(page.locator('[data-run="run-c"]').get_by_text("Rename"))
    for key in ("Enter", "Tab", "Delete", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("alert")).to_contain_text("Give the run a name")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.keyboard.type("Best so far\n")
    expect(page.locator('[data-run="run-c"] .title')).to_have_text("Best so far")

    for name in ("Trial b", "Trial a"):
        tab_to(page.get_by_label(f"Tick {name}"))
        page.keyboard.press("Space")
    expect(page.locator("#overlay .js-plotly-plot")).to_be_visible()
    tab_to(page.get_by_role("button", name="Compare the two", disabled=False))
    page.keyboard.press("Enter")
    expect(page.locator("#story .lead")).to_contain_text(
        re.compile(r"Trial b \(trained\) scores .* Trial a \(trained\)")
    )
    tab(page, "Runs")
    press(page, "Leaderboard")
    page.locator("#leaderboard [data-pick]").first.press("Enter")
    expect(page.locator("#story .bar.after")).to_be_visible()
    assert address_of(page)["env"] == open_run("run-b").spec().env.source


def test_a_double_click_deletes_only_the_named_run_and_a_link_to_it_says_that_it_is_gone(arrive, trials):
    page = arrive("?tab=runs&run=run-b")
    row = page.locator('[data-run="run-b"]')
    row.get_by_text("Delete", exact=True).click()
    expect(row).to_contain_text("Delete Trial b, with its adapter")
    page.get_by_role("button", name="Delete it for good").dblclick(delay=200)
    expect(row).to_have_count(0)
    assert [run.id for run in training.list_runs() if run.id.startswith("run-")] == ["run-c", "run-a"]

    page = arrive("?run=run-b&tab=episodes&episode=1")
    for name in ("Episodes", "Compare", "Train"):
        tab(page, name)
        expect(page.get_by_role("alert")).to_contain_text("That run is gone")


def test_no_address_breaks_a_view(dashboard, trials):
    caller = Caller(dashboard)
    fields = ["env", "run", "before", "after", "task", "show", "price", "episode", "step", "order", "skip", "ticked"]
    fields += ["phase", "text", "min_score", "study"]
    for name in ("check", "play", "train", "compare", "episodes", "runs", "leaderboard", "studies", "other"):
        for value in ("nan", "-1", "9" * 30, "²", "../..", '"><script>', "run-a@9", "\x00"):
            for field in fields if name in ("compare", "episodes") else ("env", "run", "ticked", "study"):
                drawn = caller.views(**{"tab": name, "run": "run-a", field: value})
                assert "<script>" not in "".join(drawn.values())


def test_text_from_a_run_stays_text(arrive, visit, shared_home, tmp_path):
    run = hostile_run(shared_home)
    page = arrive(f"?run={run}&tab=compare")
    expect(page.locator("#replay")).to_contain_text(HOSTILE)
    tab(page, "Train")
    expect(page.locator('[data-chart="Reward parts, per turn"] .legendtext').first).to_contain_text("<img")
    tab(page, "Episodes")
    page.locator("#episode-list tr[data-pick]").first.click()
    expect(page.locator("#episode")).to_contain_text(HOSTILE)
    tab(page, "Runs")
    expect(page.locator(f'[data-run="{run}"]')).to_be_visible()
    assert page.locator(".envlab img, .envlab a:not(.download), .envlab script").count() == 0

    [path] = training.export(run, "report", tmp_path / "hostile.html")
    page = visit(path.as_uri(), offline=True)
    expect(page.locator(".replay:visible")).to_contain_text(HOSTILE)
    assert page.locator("main img, main a, main script").count() == 0


def test_the_page_says_when_contact_is_lost_and_recovers(arrive):
    page = arrive("?run=example&tab=train")
    expect(page.locator("#status")).to_be_visible()
    page.route("**/envlab/views", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("Contact with the dashboard is lost")
    expect(page.locator("#status")).to_be_hidden()
    page.unroute("**/envlab/views")
    expect(page.locator("#status")).to_be_visible()
