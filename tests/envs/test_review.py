import json
import random
import statistics
from typing import get_args

import pytest

import training
from envs import bundled
from envs.bundled.base import create_app
from envs.bundled.review.changes import build_change, content
from envs.bundled.review.grading import grade
from envs.bundled.review.models import Finding, Kind
from envs.core.errors import EndpointError
from envs.core.spec import EnvSpec
from envs.play.baselines import Oracle, Script
from tests.policies import Rule, play_held_out
from tests.servers.chat import chat

KINDS = get_args(Kind)


def finding(seen, line=None, kind="boundary", **more):
    location = {"file": seen["changed_files"][0], "line": line or seen["changed_lines"][-1]}
    return {**location, "kind": kind, "severity": "medium", **more}


@pytest.mark.parametrize("split", ["train", "test"])
def test_every_change_works_and_every_planted_defect_breaks_it(split):
    planted = []
    for template in content()[split]:
        clean = build_change(template, None, random.Random(0), split, every_check=True)
        assert "FAILED" not in clean.test_log()
        for kind in set(template) & set(KINDS):
            change = build_change(template, kind, random.Random(1), split, every_check=True)
            compile(change.module.source, "change", "exec")
            assert "FAILED" in change.test_log(), (template["title"], kind)
            sound = build_change(template, None, random.Random(1), split)
            pairs = zip(sound.module.source.split("\n"), change.module.source.split("\n"), strict=True)
            differing = [number for number, (right, wrong) in enumerate(pairs, 1) if right != wrong]
            assert differing == [change.defects[0].line]
            planted.append(kind)
    assert len(KINDS) >= 8 and min(map(planted.count, KINDS)) >= 3


@pytest.mark.parametrize(
    "findings",
    [
        lambda seen: [finding(seen, line) for line in seen["changed_lines"]],
        lambda seen: [finding(seen, kind=kind) for kind in KINDS],
        lambda seen: [finding(seen, line, kind) for line in seen["changed_lines"] for kind in KINDS],
        lambda seen: [finding(seen, explanation=" ".join(KINDS))],
        lambda seen: [],
    ],
    ids=["every line", "every kind", "both", "keywords", "approve"],
)
def test_guessing_does_not_pay(connected, findings):
    def review(seen):
        return {"action_type": "submit", "findings": findings(seen)} if findings(seen) else {"action_type": "approve"}

    assert statistics.fmean(episode.score for episode in play_held_out(connected("review"), Rule(review), 600)) < 0.05


def test_looking_costs_and_a_file_that_does_not_exist_costs_more(connected):
    def play_and_approve(*looks):
        script = Script((*looks, {"action_type": "approve"}), "a script")
        return play_held_out(connected("review"), script, 1)[0]

    plain = play_and_approve()
    real = play_and_approve(
        {"action_type": "open_file", "path": plain.first_observation["files"][0]}, {"action_type": "read_test_log"}
    )
    assert "def " in real.turns[1].observation["opened"] and real.score == pytest.approx(plain.score - 0.02)
    for path in ("nowhere.py", "../changes.toml"):
        missing = play_and_approve({"action_type": "open_file", "path": path})
        assert missing.score == pytest.approx(plain.score - 0.1)
        assert missing.turns[1].observation["opened"] == "There is no such file."


def test_the_breakdown_names_each_part():
    change = build_change(content()["train"][0], "boundary", random.Random(0), "train")
    right = {"file": change.defects[0].file, "line": change.defects[0].line, "kind": "boundary", "severity": "medium"}

    def nonzero_parts(*changes):
        parts = grade(change, [Finding(**right | each) for each in changes], None)
        return {name: value for name, value in parts.items() if value}

    assert nonzero_parts({}) == {"location": 0.4, "kind": 0.4, "severity": 0.2}
    assert nonzero_parts({"severity": "low"}) == {"location": 0.4, "kind": 0.4}
    assert nonzero_parts({"kind": "leak"}) == {"location": 0.4}
    assert nonzero_parts({"file": "other.py"}) == nonzero_parts({"line": 999}) == {"false_alarms": -0.25}
    assert nonzero_parts({}, {}) == {"location": 0.2, "kind": 0.2, "severity": 0.1, "false_alarms": -0.25}
    assert nonzero_parts() == {"approval": -0.5}


def test_the_judge_scores_the_explanation_of_a_located_finding(connected, serve):
    app = chat(lambda system, user: '{"score": 5}')
    environment = connected("review", {"env.judge": serve(app).url})
    judged = [e for e in play_held_out(environment, Oracle(), 12) if e.actions[0]["action_type"] == "submit"]
    assert {(round(e.score, 6), e.turns[0].parts["judge"]) for e in judged} == {(0.85, 0.15)}
    case = json.loads(app.state.asked[0]["messages"][1]["content"])
    assert len(app.state.asked) == len(judged) and case["known_defect"] == case["review"][0]["explanation"]
    play_held_out(
        environment, Rule(lambda seen: {"action_type": "submit", "findings": [finding(seen, 99, explanation="x")]})
    )
    assert len(app.state.asked) == len(judged)


@pytest.mark.parametrize("reply", [500, "I liked it.", '{"score": 99}'])
def test_a_judge_that_fails_leaves_the_episode_unscored_in_process_and_served(connected, serve, reply):
    judge = serve(chat(lambda system, user: reply)).url
    environment = connected("review", {"env.judge": judge})
    right = next(e for e in play_held_out(connected("review"), Oracle()) if "findings" in e.actions[0])
    served = connected(create_app(bundled.load(EnvSpec(source="review", judge=judge))))
    for each in (environment, served):
        episode = play_held_out(each, Script(tuple(right.actions)))[right.group]
        assert episode.score is None and episode.end_reason != "lost"


def test_a_judge_that_fails_is_blamed_by_the_check_and_one_that_keeps_failing_ends_play(connected, serve, tmp_path):
    diffs = [{"diff": f"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 0\n+x = {number}\n"} for number in range(1, 9)]
    (tmp_path / "diffs.json").write_text(json.dumps(diffs))
    replies = ["I liked it."]
    settings = {"env.data": str(tmp_path / "diffs.json"), "env.judge": serve(chat(lambda *_: replies[-1])).url}
    for reply in ("I liked it.", 401):
        replies.append(reply)
        health = training.check(training.make_spec({"env.source": "review_one_turn"}, settings))
        assert [check.title for check in health.checks if check.status == "fail"] == ["The judge fails"]
    with pytest.raises(EndpointError, match=r"The judge keeps failing\. .* refuses the key"):
        play_held_out(connected("review_one_turn", settings), Script(({"action_type": "approve"},)), 12)
