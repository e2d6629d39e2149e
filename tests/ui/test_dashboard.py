"""The builder's way through the dashboard: Check, Play, Train and Compare, and the form."""

import re
import shutil
from pathlib import Path

from playwright.sync_api import expect

import training
from envs.core.ports import free_port
from tests.schemas import Everything, Nested
from tests.servers.handwritten import http, socket
from tests.servers.quiz import KINDS, best_action
from tests.servers.running import has_logged, until
from tests.ui.clicks import choose, paste_environment, press, setting, tab, unfold

ALL_PASSED = re.compile(r"Ready to train: \d+ checks passed")


def test_each_step_leads_to_the_next_with_a_double_click_and_a_reload_in_mid_run(arrive, serve, tiny):
    gate = {"open": False}

    def slow(count, message, game):
        return "late" if game.seed and not gate["open"] and has_logged(1) else None

    url, page = serve(socket(fault=slow)).url, arrive()
    press(page, "Check your own environment →")
    paste_environment(page, url)
    setting(page, "check.search").select_option("off")
    unfold(page, "Environment settings")
    press(page, "Run the check")
    expect(page.locator("#health .lead")).to_contain_text(ALL_PASSED)

    press(page, "Next: play it →")
    for turn in (1, 2):
        expect(page.locator("#play-lead")).to_contain_text(f"Turn {turn}")
        word = next(
            word
            for word in page.locator("#now .now").inner_text().split()
            if any(word in words for words in KINDS.values())
        )
        page.get_by_label("kind", exact=True).select_option(best_action({"word": word})["kind"])
        press(page, "Step")
    expect(page.locator("#play-lead")).to_contain_text("after 2 turns, with a score of 2.00")
    press(page, "Undo")
    expect(page.locator("#transcript [data-turn]")).to_have_count(1)

    press(page, "Next: train a model on it →")
    expect(setting(page, "train.steps")).to_have_attribute("placeholder", "automatic")
    sizes = {"train.steps": "8", "train.tasks_per_step": "2", "train.group_size": "4", "eval.episodes": "8"}
    for key, value in {"model.name": tiny, **sizes}.items():
        setting(page, key).fill(value)
    command = (
        f"envlab train --env {url} --set check.search=off --set model.name={tiny} --set train.steps=8 "
        "--set train.tasks_per_step=2 --set train.group_size=4 --set eval.episodes=8"
    )
    expect(page.locator("#command pre")).to_have_text(command)
    page.get_by_role("button", name="Start", exact=True).dblclick()
    status = page.locator("#status")
    expect(status).to_contain_text(re.compile(r"step [1-9] of 8, about .* left"))
    expect(status).to_contain_text("What envlab chose")

    page.reload()
    expect(status).to_contain_text("of 8")
    expect(page.locator("#command pre")).to_have_text(command)
    press(page, "Stop")
    expect(status).to_contain_text("Stopped after step")
    gate["open"] = True
    press(page, "Resume")
    press_when_done = page.get_by_role("button", name="Next: see before and after")
    expect(press_when_done).to_be_visible()
    expect(page.locator("#log")).to_contain_text("Step 8/8")

    [run] = training.list_runs()
    press_when_done.click()
    expect(page.locator("#verdict .sentence")).to_contain_text(run.report.sentence)
    tab(page, "Episodes")
    sequence = page.locator(".sequences button").last
    name = sequence.inner_text()
    count = sum(episode.sequence == name for episode in training.episodes(run.id, "train"))
    sequence.click()
    expect(page.locator("#episode-list")).to_contain_text(re.compile(rf"^\s*{count} episode"))
    page.locator("#episode-list tr[data-pick]").first.click()
    expect(page.locator("#episode .chosen").nth(1)).to_be_visible()

    other = arrive("?tab=runs")
    other.locator(f'[data-run="{run.id}"]').get_by_role("button", name="Clone").click()
    expect(other.locator("#command pre")).to_contain_text(f"--set model.name={tiny}")
    expect(setting(other, "train.steps")).to_have_value("8")


def test_a_study_takes_trains_settings_and_survives_a_reload_and_can_be_stopped(arrive, tiny):
    page = arrive("?tab=train&env=triage")
    setting(page, "model.name").fill(tiny)
    tab(page, "Runs")
    press(page, "Studies")
    page.get_by_label("Settings to vary").fill("train.steps=0,2")
    press(page, "Start the study")
    expect(page.get_by_role("alert")).to_contain_text("train.steps cannot be 0")
    page.get_by_label("Settings to vary").fill("train.steps=1,2")
    page.get_by_role("button", name="Start the study").dblclick()
    expect(page.locator("#study [data-arm]")).to_have_count(2)
    page.reload()
    expect(page.locator("#studies li")).to_have_count(1)
    page.locator("#study button.chip").first.wait_for()
    press(page, "Stop the study")
    expect(page.get_by_role("button", name="Resume the study")).to_be_visible()
    assert training.list_runs()[0].spec.model.name == tiny


def test_a_wrong_setting_is_marked_at_its_field_until_it_is_mended_and_the_form_agrees_with_the_command(arrive):
    page = arrive("?tab=train&env=triage")
    steps = setting(page, "train.steps")
    problem = page.locator('[data-setting="train.steps"] .problem')
    steps.fill("0")
    expect(problem).to_contain_text("train.steps cannot be 0")
    expect(steps).to_have_attribute("aria-invalid", "true")
    press(page, "Start")
    expect(page.locator("#notice")).to_contain_text("train.steps cannot be 0")
    steps.fill("5")
    expect(problem).to_be_hidden()
    expect(page.locator("#notice")).to_be_hidden()

    history = setting(page, "prompt.history")
    expect(history).to_have_attribute("placeholder", "0")
    setting(page, "train.credit").select_option("episode")
    expect(history).to_have_attribute("placeholder", "unset")


def test_check_and_play_follow_the_environment_and_back_returns_to_the_last(arrive):
    page = arrive("?tab=check&env=triage")
    setting(page, "check.search").select_option("off")
    press(page, "Run the check")
    expect(page.locator("#health .lead")).to_contain_text(ALL_PASSED)
    tab(page, "Play")
    expect(page.locator("#play-lead")).to_contain_text("Turn 1 of triage")
    page.get_by_label("Listed environments").select_option("trading")
    expect(page.locator("#play-lead")).to_contain_text("Turn 1 of trading")
    expect(setting(page, "check.search")).to_have_value("")  # That was triage's.
    tab(page, "Check")
    expect(page.locator("#health .lead")).to_contain_text("Press Run the check")
    tab(page, "Compare")
    expect(page.locator("#story")).to_contain_text("Nothing has been trained on trading")

    for _ in range(3):
        page.go_back()
    expect(page.locator("#play-lead")).to_contain_text("Turn 1 of triage")
    expect(page.get_by_label("Environment", exact=True)).to_have_value("triage")


def test_a_link_connects_to_nothing_until_it_is_asked_to(arrive, serve):
    app = socket()
    page = arrive(f"?tab=play&env={serve(app).url}")
    expect(page.locator("#play-lead")).to_contain_text("Press Reset to connect")
    assert app.state.most_open == 0
    press(page, "Reset")
    expect(page.locator("#play-lead")).to_contain_text("Turn 1")


def test_a_bad_address_is_a_plain_message_in_every_tab(arrive):
    page = arrive("?tab=train")
    paste_environment(page, f"localhost:{free_port()}")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("Nothing answers at")
    tab(page, "Play")
    expect(page.get_by_role("alert")).to_contain_text("Nothing answers at")
    tab(page, "Check")
    press(page, "Run the check")
    expect(page.get_by_role("alert")).to_contain_text("Fix this first: Nothing answers at")


def test_play_keeps_a_choice_and_a_failed_episode_is_saved_as_one_and_can_be_removed(arrive):
    page = arrive("?tab=play&env=trading")
    choice = page.locator("#action-form select").first
    choice.select_option("hold")
    for turn in (2, 3):
        press(page, "Step")
        expect(page.locator("#play-lead")).to_contain_text(f"Turn {turn}")
        expect(choice).to_have_value("hold")
    for part in (page.locator("#now .last"), page.locator("#now .now"), page.locator("#action-form .send")):
        expect(part).to_be_in_viewport(ratio=1)

    page.get_by_label("Listed environments").select_option("triage")
    expect(page.locator("#play-lead")).to_contain_text("Turn 1 of triage")
    press(page, "To the end")
    expect(page.locator("#play-lead")).to_contain_text("The episode is over")
    press(page, "Save to teach")
    expect(page.locator("#saved .warn")).to_contain_text("a run will not imitate it")
    unfold(page, "Episodes saved to teach (1)")
    press(page, "Remove")
    expect(page.locator("#demonstrations")).to_be_empty()


def test_an_upload_is_previewed_its_columns_are_picked_from_menus_and_it_stays_with_its_environment(arrive):
    page = arrive("?tab=train&env=triage")
    rows = "".join(f"<b>Issue {n};{('crash', 'docs')[n % 2]}\n" for n in range(16))
    unfold(page, "your own data")
    file = {"name": "my issues.csv", "mimeType": "text/csv", "buffer": f"Name;Sort\n{rows}".encode()}
    page.get_by_label("Your own issues").set_input_files(file)
    preview = page.locator("#upload")
    expect(preview).to_contain_text("no column title")
    expect(preview.locator("td").first).to_have_text("<b>Issue 0")
    page.get_by_label("Column for title").select_option("Name")
    page.get_by_label("Column for label").select_option("Sort")
    expect(preview).to_contain_text("12 tasks to train on, and 4 held out")
    expect(preview.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#command pre")).to_contain_text("my_issues.csv")
    tab(page, "Play")
    expect(page.locator("#about")).to_contain_text("crash|docs")

    page.get_by_label("Listed environments").select_option("adpolicy")
    expect(preview).to_be_empty()
    page.go_back()
    press(page, "Stop using this file")
    tab(page, "Train")
    expect(page.locator("#command pre")).to_have_text("envlab train --env triage")


def test_a_flaw_in_a_folder_is_found_and_is_gone_after_an_edit_and_a_restart(arrive, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "servers", tmp_path / "tests" / "servers")
    source = "from tests.servers.handwritten import socket\nprint('opening')\napp = socket({})\n"
    (tmp_path / "app.py").write_text(source.format("show=lambda quiz: {'hint': quiz.answer}"))
    page = arrive("?tab=check")
    paste_environment(page, str(tmp_path))
    setting(page, "eval.success").fill("2")
    press(page, "Run the check")
    expect(page.locator("#health")).to_contain_text("Copying the observation's hint")
    # This search ends by the clock, so the program that it reports may vary. test_exploits.py pins the best one.
    expect(page.locator("#health .lead")).to_contain_text(re.compile("The reward can be exploited. Sending .*hint"))
    press(page, "Replay it in Play")
    expect(page.locator("#play-lead")).to_contain_text("over after 2 turns, with a score of 2.00")
    tab(page, "Check")
    expect(page.locator("#server-log")).to_contain_text("opening")
    (tmp_path / "app.py").write_text(source.format(""))
    setting(page, "check.search").select_option("off")
    press(page, "Restart")
    expect(page.locator("#health .lead")).to_contain_text(ALL_PASSED)


def test_a_class_shows_its_traceback_and_the_next_check_and_reset_play_its_edit(arrive, tmp_path):
    sound = (Path(__file__).parents[2] / "examples" / "trl_class" / "thermostat.py").read_text()
    file = tmp_path / "thermostat.py"
    file.write_text(sound.replace("self.turns += 1", "self.turns += {'up': 1}[direction]  # <b>bold</b>"))
    page = arrive("?tab=check")
    paste_environment(page, f"{file}:Thermostat")
    setting(page, "check.search").select_option("off")
    press(page, "Run the check")
    expect(page.locator("#health")).to_contain_text("Your code raised KeyError: 'down'")
    expect(page.locator("#health pre").first).to_contain_text("[direction]  # <b>bold</b>")

    file.write_text(sound.replace("It is", "The dial says"))
    press(page, "Run the check")
    expect(page.locator("#health")).to_contain_text(ALL_PASSED)
    tab(page, "Play")
    press(page, "Reset")
    expect(page.locator("#now")).to_contain_text("The dial says")


def test_each_browser_has_its_own_episode(arrive):
    first, second = arrive("?tab=play"), arrive("?tab=play")
    expect(first.locator("#play-lead")).to_contain_text("Turn 1")
    choose(first, "Task", "scenario=release_week")
    press(first, "Reset")
    expect(first.locator("#now")).to_contain_text("Merge if checks pass")
    choose(first, "Let a policy play", "oracle")
    press(first, "To the end")
    expect(first.locator("#play-lead")).to_contain_text("with a score of 1.00")
    press(second, "Step")
    expect(second.locator("#transcript [data-turn]")).to_have_count(1)
    unfold(second, "The exact prompt")
    expect(second.locator("#prompt")).to_contain_text("<|im_start|>assistant")


def test_a_browser_is_told_who_holds_a_one_episode_server_and_gets_it_when_they_leave(arrive, serve):
    url, pages = serve(http()).url, [arrive("?tab=check"), arrive("?tab=check")]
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
    received, page = [], arrive("?tab=train")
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


def test_play_offers_an_office_episodes_files(arrive):
    page = arrive("?tab=play&env=office")
    expect(page.locator("#now a")).to_have_count(1)
    page.get_by_label("code", exact=True).fill("open('note.txt', 'w').write('written in the sandbox')")
    press(page, "Step")
    with page.expect_download() as download:
        page.get_by_role("link", name="note.txt").click()
    assert download.value.path().read_text() == "written in the sandbox"
