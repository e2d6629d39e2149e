"""A leaderboard ranks the stored evaluations of one environment on the same tasks."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import training
from tests.policies import Rule
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action, wrong_action
from tests.stored import FORMAT_1
from training import operations
from training.evaluation import statistics
from training.store.home import open_run
from ui.cli import app


def knowing(share):
    """Answers rightly on about this share of the tasks."""
    return Rule(lambda seen: best_action(seen) if seen["shelf"] < 1000 * share else wrong_action(seen))


@pytest.fixture
def quiz(serve):
    return serve(socket(turns=1)).url


@pytest.fixture
def enter(quick, quiz):
    """Evaluates a scripted policy under a name."""

    def evaluate(name, policy, settings=None, source=quiz):
        run = quick.evaluate(policy, source, settings)
        open_run(run.id).update(policy=name)
        return run.id

    return evaluate


def board_of(source, settings=None):
    return operations.leaderboard_of(training.make_spec({"env.source": source}, settings or {}))


def page(board):
    return operations.templates().get_template("leaderboard.html").render(board=board)


def test_it_ranks_policies_and_says_which_cannot_be_told_from_the_leader(enter, quiz):
    weak = enter("<script>weak", knowing(0.2))
    best = enter("best", knowing(1))
    enter("close", knowing(0.85), {"eval.tries": 2})
    again = enter("best", knowing(1), {"seed": 1})
    board = board_of(quiz)
    assert [(row.rank, row.policy, row.standing) for row in board.rows] == [
        (1, "best", "leader"),
        (2, "close", "tied"),
        (3, "<script>weak", "behind"),
    ]
    assert (
        board.sentence == "best leads with a mean score of 1 on 24 held-out tasks, but cannot be told apart from close."
    )
    leader, close, last = board.rows
    assert {leader.reference, *leader.also} == {best, again}
    assert board.paired and close.tries == 2
    assert all(row.low <= row.mean <= row.high and row.low < row.high for row in board.rows)
    delta = training.compare(leader.reference, weak).delta
    assert (last.gap.mean, last.gap.low) == pytest.approx((delta.mean, delta.low)) and last.gap.p >= delta.p

    assert "<script>" not in page(board) and f"{{&#34;evaluation&#34;: &#34;{weak}&#34;}}" in page(board)
    assert json.loads(CliRunner().invoke(app, ["leaderboard", quiz, "--json"]).stdout) == board.model_dump()
    assert "too close to call" in CliRunner().invoke(app, ["leaderboard", quiz]).stdout

    operations.rename_run(weak, "renamed")
    assert board_of(quiz).rows[-1].policy == "renamed"


def test_runs_bring_their_before_and_baselines_and_equal_ones_stand_once(quick):
    first, second = (quick("triage", {"seed": seed, "name": "twin", "train.credit": "episode"}) for seed in (0, 1))
    board = operations.leaderboard(first.id)
    rows = {row.reference: row for row in board.rows}
    others = {f"{first.id}:{name}" for name in ("before", "random", "blind", "oracle")}
    assert rows.keys() == {first.id, second.id, *others}
    assert all(rows[reference].also == [reference.replace(first.id, second.id)] for reference in others)
    assert rows[first.id].mean == first.report.after.mean and rows[first.id].policy != rows[second.id].policy
    assert (board.rows[0].policy, board.rows[0].rank, board.rows[0].standing) == ("oracle", None, "yardstick")
    assert all(training.compare(reference, first.id).n for reference in rows)


def test_runs_that_were_measured_otherwise_are_left_out_with_the_reason(enter, serve, home):
    bonus = []
    url = serve(socket(turns=1, pay=lambda quiz, action, right: right + sum(bonus))).url
    old = enter("old", knowing(1), source=url)
    bonus.append(1)
    kept = enter("kept", knowing(1), source=url)
    longer = enter("longer", knowing(0.5), {"eval.episodes": 30}, url)
    brief = enter("brief", knowing(1), {"eval.episodes": 4}, url)
    scored = enter("scored", knowing(1), {"reward.reduce": "last"}, url)
    listed = enter("listed", knowing(1), {"env.eval_tasks": [{"level": "hard"}]}, url)
    shutil.copytree(home / kept, home / "damaged")
    (home / "damaged" / "run.db").write_text("Not a database.")

    board = operations.leaderboard(kept)
    reasons = {run.run: run.reason for run in board.left_out}
    assert ([row.reference for row in board.rows], board.n) == ([kept, longer], 24)
    assert reasons.keys() == {old, brief, scored, listed, "damaged"}
    assert "was paid" in reasons[old] and "`reward.reduce`" in reasons[scored] and "Cannot use" in reasons["damaged"]
    assert "4 of the board's 24" in reasons[brief] and "0 of the board's 24" in reasons[listed]
    assert "Left out (5)" in page(board)

    assert operations.leaderboard(brief).n == 4
    assert "cannot tell any two policies apart" in operations.leaderboard(brief).cautions[0]
    assert [row.reference for row in board_of(url, {"reward.reduce": "last"}).rows] == [scored]
    unknown = board_of(url, {"reward.reduce": "mean"})
    assert (
        unknown.rows == []
        and {run.run: run.reason for run in unknown.left_out}[kept] == "It has another `reward.reduce`."
    )


def test_a_server_that_moved_is_one_environment_and_another_server_is_not(enter, serve):
    moved = enter("moved", knowing(0.5), source=serve(socket(turns=1)).url)
    enter("other", knowing(1), source=serve(socket(turns=1, start=lambda quiz: quiz.rng.random())).url)
    here = enter("here", knowing(1))
    board = operations.leaderboard(here)
    assert ([row.reference for row in board.rows], board.left_out) == ([here, moved], [])


def test_a_server_that_ignores_its_seed_is_ranked_without_pairs(enter, serve):
    url = serve(socket(turns=1, seeded=False)).url
    enter("right", knowing(1), source=url)
    enter("wrong", knowing(0), source=url)
    board = board_of(url)
    assert [row.standing for row in board.rows] == ["leader", "behind"]
    assert not board.paired and "unpaired" in board.cautions[0]


def test_an_empty_home_the_example_and_a_released_run_have_boards(home):
    assert "Nothing has been evaluated on triage yet" in page(board_of("triage"))
    assert next(row for row in operations.leaderboard("example").rows if row.rank == 1).reference == "example"
    shutil.copytree(FORMAT_1, home / "released")
    assert {"released", "released:before"} <= {row.reference for row in operations.leaderboard("released").rows}
    with pytest.raises(training.EnvlabError, match="not an environment"):
        board_of("triag")


def test_equal_policies_are_seldom_told_apart_however_the_leader_was_picked():
    rng = np.random.default_rng(0)
    adjusted = 0
    plain = 0
    for _ in range(200):
        scores = (rng.random((10, 48)) < rng.random(48)).astype(float)
        scores = scores[np.argsort(-scores.mean(axis=1))]
        adjusted += min(statistics.adjusted_p_values(scores, range(48))) <= 0.05
        plain += statistics.adjusted_p_values(scores[[0, -1]], range(48))[0] <= 0.05
    assert adjusted <= 14 and plain >= 60


def test_for_two_policies_the_test_is_that_of_compare():
    scores = np.random.default_rng(0).random((2, 10))
    [p] = statistics.adjusted_p_values(scores, range(10))
    assert p == pytest.approx(statistics.paired([[change] for change in scores[0] - scores[1]]).p)
    assert statistics.adjusted_p_values(np.repeat(scores, 3, axis=1), np.repeat(range(10), 3)) == [p]


@pytest.mark.parametrize(("tasks", "rate"), [(12, 0.5), (48, 0.1), (48, 0.97)])
def test_the_interval_of_a_mean_covers_it(tasks, rate):
    draws = np.random.default_rng(0).random((1000, tasks, 1)) < rate
    intervals = [statistics.mean_interval(draw.tolist(), statistics.Interval(0, 1)) for draw in draws]
    assert sum(interval.low <= rate <= interval.high for interval in intervals) >= 935
