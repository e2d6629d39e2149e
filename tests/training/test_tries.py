"""Several tries at each held-out task give pass@k and each task's difficulty."""

import itertools
import random
from statistics import fmean

import pytest

import training
from envs.core.records import Decision
from tests.policies import Rule
from tests.servers.handwritten import socket
from tests.servers.quiz import KINDS, best_action, one_question, wrong_action
from training import operations
from training.evaluation.tries import pass_at
from ui import terminal

TRIES = {"eval.tries": 4}


class Lucky:
    """Always knows an animal, never a vehicle, and a fruit on the toss of a coin."""

    def act(self, episodes):
        return [Decision.of(self.choose(episode.observation, episode.start.seed)) for episode in episodes]

    def choose(self, observation, seed):
        word = observation["word"]
        is_right = word in KINDS["animal"] or (word in KINDS["fruit"] and random.Random(seed).random() < 0.5)
        return best_action(observation) if is_right else wrong_action(observation)


def page(report):
    return operations.templates().get_template("tries.html").render(report=report)


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.8])
@pytest.mark.parametrize("k", [1, 2, 5])
def test_the_estimate_of_pass_at_k_is_unbiased(chance, k):
    expected = 0
    for outcomes in itertools.product((0, 1), repeat=5):
        solved = sum(outcomes)
        expected += chance**solved * (1 - chance) ** (5 - solved) * pass_at(k, 5, solved)
    assert expected == pytest.approx(1 - (1 - chance) ** k)


def test_an_evaluation_gives_pass_at_k_and_each_tasks_difficulty(quick, serve, capsys):
    run = quick.evaluate(Lucky(), serve(socket(turns=1)).url, TRIES)
    report = run.report
    episodes = list(training.episodes(run.id, "after"))
    groups = [[each.score for each in episodes if each.group == group] for group in range(24)]
    assert (report.n, report.after.episodes) == (24, 96)
    assert [(rate.k, rate.n) for rate in report.tries.after] == [(1, 24), (2, 24), (4, 24)]
    first, _, last = report.tries.after
    assert first.mean == pytest.approx(report.after.success_rate)
    assert last.mean == pytest.approx(fmean(map(max, groups)))
    assert first.mean < last.mean < last.high

    words = {each.group: each.first_observation["word"] for each in episodes}
    assert [task.difficulty for task in report.tries.tasks] == sorted((1 - fmean(g) for g in groups), reverse=True)
    assert all(task.difficulty == 1 for task in report.tries.tasks if words[task.group] in KINDS["vehicle"])
    assert "pass@4" in page(report) and report.tries.tasks[0].task in page(report)
    terminal.print_report(report)
    assert f"In none: {report.tries.never_solved}." in capsys.readouterr().out

    comparison = operations.load_story(run.id)
    replayed = [operations.load_replay(comparison, number).replay.after.score for number in range(96)]
    assert replayed == [task.after for task in report.tasks]


def test_tries_do_not_narrow_an_interval_as_more_tasks_would(quick, serve):
    url = serve(socket(turns=1)).url
    knows_fruit = Rule(lambda seen: {"kind": "fruit"})
    once, often = (
        [quick.evaluate(policy, url, {"eval.tries": tries}) for policy in (Rule(wrong_action), knows_fruit)]
        for tries in (1, 4)
    )
    with_one = training.compare(*(run.id for run in once))
    with_four = training.compare(*(run.id for run in often))
    assert with_four.n == with_one.n == 24
    assert with_four.delta.model_dump() == pytest.approx(with_one.delta.model_dump())
    assert "different numbers of tries" in training.compare(once[0].id, often[1].id).cautions[0]
    assert once[0].report.tries is None and page(once[0].report).strip() == ""

    script = often[1].report.tries
    assert [rate.k for rate in script.after] == [1] and "more tries add nothing" in script.notes[0]


def test_one_question_under_many_seeds_is_one_task(quick, serve):
    tries = quick.evaluate(Lucky(), serve(socket(turns=1, start=one_question)).url, TRIES).report.tries
    assert [task.tries for task in tries.tasks] == [96]
    assert (tries.after[0].n, tries.after[0].low, tries.after[0].high) == (1, 0, 1)


@pytest.mark.parametrize(
    ("switches", "words"),
    [({"turns": 1, "seeded": False}, "did not start alike"), ({"turns": 2}, "eval.success")],
)
def test_there_is_no_pass_at_k_where_it_would_mean_nothing(quick, serve, switches, words):
    report = quick.evaluate(Lucky(), serve(socket(**switches)).url, TRIES).report
    assert report.tries.after == report.tries.tasks == []
    assert words in report.tries.withheld and words in page(report)


def test_greedy_tries_of_a_model_are_refused(tiny, home):
    with pytest.raises(training.EnvlabError, match=r"Set `eval\.temperature`"):
        training.evaluate(tiny, TRIES)
    with pytest.raises(training.EnvlabError, match=r"Set `eval\.temperature`"):
        training.train(training.make_spec({"model.name": tiny}, TRIES))
    assert training.list_runs() == []
