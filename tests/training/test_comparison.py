import pytest

from envs.core.records import Episode, Turn
from training import get_run
from training.evaluation.comparison import compare_evaluations
from training.evaluation.diagnoses import diagnose
from training.evaluation.records import Evaluation, EvaluationContext
from training.store.records import Step
from ui.panels import render


def side(scores, policy="p", seen=lambda n: n, invalid=lambda n: False, first=0, **options):
    episodes = [
        Episode(
            group=n,
            task=f"seed={first + n}",
            reset={"seed": first + n},
            family="ab"[n % 2],
            score=score,
            end_reason="done" if score is not None else "lost",
            turns=[
                *[Turn(observation={"n": seen(first + n)}, error="No.", fault="unparsed")] * invalid(n),
                Turn(observation={"n": seen(first + n)}, action={"a": policy}, reward=score),
            ],
        )
        for n, score in enumerate(scores)
    ]
    return Evaluation(policy, episodes, **options)


def compared(before, after, *baselines, **context):
    return compare_evaluations(before, after, list(baselines), EvaluationContext(**{"success": 0.75} | context))


def cautions(report):
    return " ".join(report.cautions)


def test_a_clear_gain_is_stated_first_with_its_interval_and_its_counts():
    report = compared(side([0.0] * 18 + [0.5, 1.0], "base"), side([1.0] * 18 + [0.5, 0.5]), side([0.25] * 20, "blind"))
    assert (report.verdict, report.paired, report.n, report.beats_blind, report.cautions) == (
        "improved",
        True,
        20,
        True,
        [],
    )
    assert (report.wins, report.ties, report.losses) == (18, 1, 1)
    assert (report.before.success_rate, report.after.success_rate, report.delta.mean) == (0.05, 0.9, 0.875)
    assert [(family.family, family.after.mean) for family in report.families] == [("a", 0.95), ("b", 0.95)]
    assert report.sentence.startswith("Improved: the mean score went from 0.07 to 0.95, a change of +0.88 (95% paired")
    assert compared(side([1.0] * 9, "base"), side([0.0] * 9)).verdict == "worse"


def test_any_positive_score_is_not_a_success():
    assert compared(None, side([0.1, 0.74, 0.75, 2.0])).after.success_rate == 0.5


@pytest.mark.parametrize(
    ("scores", "rate"),
    [
        ([0.0, 1.0], 0.5),
        ([0.0, 0.0], 0.0),
        ([-1.0, 1.0], 0.5),
        ([0.0, 0.93], None),
        ([0.5, 1.5], None),
        ([-9.0, -10.0], None),
    ],
)
def test_with_no_threshold_set_only_marks_out_of_one_have_a_success_rate(scores, rate):
    assert compared(None, side(scores), success=None).after.success_rate == rate


def test_small_rewards_that_add_up_have_no_success_rate():
    after = side([0.25] * 4)
    for episode in after.episodes:
        episode.turns *= 4
    report = compared(None, after, success=None)
    assert (report.after.mean, report.after.success_rate, report.success_threshold) == (1.0, None, None)
    assert "Success" not in render("verdict.html", report=report, listed=[], price=0)


def test_a_verdict_is_withheld_when_the_unscored_tasks_could_undo_it():
    report = compared(side([0.0] * 12 + [1.0] * 12, "base"), side([1.0] * 12 + [None] * 12))
    assert (report.verdict, report.before.unscored_share, report.after.unscored_share) == (None, 0, 0.5)
    assert report.sentence.startswith("No verdict: 0 of 24 episodes before and 12 of 24 after could not be scored")
    assert compared(side([0.0] * 24, "base"), side([1.0] * 12 + [None] * 12)).verdict == "improved"


def test_only_tasks_that_both_sides_played_are_compared():
    before, after = side([0.0] * 10, "base"), side([0.0] * 10 + [1.0] * 30)
    report = compared(before, after)
    assert (report.verdict, report.paired, report.n, report.after.mean) == ("no_detectable_change", True, 10, 0)
    assert "Only the tasks that both played" in cautions(report)
    for episode in after.episodes:
        episode.reset["level"], episode.task = "easy", f"level=easy {episode.task}"
    assert compared(before, after).sentence == "Not comparable: the two were evaluated on different tasks."


def test_unscored_episodes_are_counted_and_left_out():
    report = compared(side([0.0] * 10, "base"), side([1.0] * 8 + [None] * 2))
    assert (report.n, report.after.mean, report.after.unscored, report.delta.mean) == (8, 1.0, 2, 1.0)
    assert "2 episodes could not be scored" in cautions(report)
    assert "nothing to compare" in compared(side([0.0] * 3, "base"), side([None] * 3)).sentence


@pytest.mark.parametrize(
    ("after", "is_seeded", "reason"),
    [
        (side([1.0] * 12), False, "does not reproduce"),
        (side([1.0] * 12, first=50), True, "different tasks"),
        (side([1.0] * 12, seen=lambda n: -n), True, "did not start the same way"),
    ],
)
def test_what_cannot_be_paired_gets_the_unpaired_test_and_says_so(after, is_seeded, reason):
    report = compared(side([0.0] * 12, "base"), after, is_seeded=is_seeded)
    assert (report.paired, report.verdict) == (False, "improved")
    assert reason in cautions(report) and "unpaired interval" in report.sentence


def test_three_tasks_played_many_times_are_too_few_to_tell():
    report = compared(side([0.0] * 60, "base", seen=lambda n: n % 3), side([1.0] * 60, seen=lambda n: n % 3))
    assert (report.distinct, report.verdict) == (3, "no_detectable_change")
    assert "too small to tell" in cautions(report) and "on 3 held-out tasks (60 episodes)" in report.sentence


def test_repeats_of_a_row_are_shown_as_episodes_and_add_no_evidence():
    before = side([0.0] * 36, "base", seen=lambda n: n % 12)
    after = side(([1.0] * 7 + [0.0] * 5) * 3, seen=lambda n: n % 12)
    for episode in (*before.episodes, *after.episodes):
        episode.reset["row"] = episode.group % 12
    report = compared(before, after)
    assert "changed on only 7 of the tasks" in cautions(report)
    assert (report.wins, report.ties) == (21, 15)
    assert "36 tries at 12 tasks" in render("task_list.html", report=report, listed=[], show="", opened=0)


def test_tasks_that_only_look_alike_are_not_repeats():
    report = compared(side([0.0, 0.0, 1.0] * 10, "base", seen=lambda n: 0), side([1.0] * 30, seen=lambda n: 0))
    assert (report.distinct, report.verdict) == (30, "improved")


def test_few_differing_pairs_overlap_and_blind_play_are_each_named():
    met = set(range(4))
    report = compared(
        side([0.0] * 30, "base"), side([1.0] * 7 + [0.0] * 23, trained_on=met), side([0.0] * 23 + [1.0] * 7, "blind")
    )
    assert report.verdict == "improved"
    for words in (
        "changed on only 7 of the tasks",
        "4 of 30 held-out episodes start exactly like",
        "not detectably beat blind",
    ):
        assert words in cautions(report)


def test_a_gain_that_is_only_in_format_is_called_that():
    before = side([0.0] * 20 + [0.5] * 20, "base", invalid=lambda n: n < 20)
    assert "only in format" in cautions(compared(before, side([0.5] * 40)))
    assert "only in format" not in cautions(compared(before, side([1.0] * 40)))


def steps(*stretches):
    healthy = {
        "reward": 0.5,
        "best_reward": 1.0,
        "tied_share": 0.3,
        "entropy": 0.6,
        "logprob_gap": 1e-5,
        "actions": {"a": 0.5},
    }
    changes = [change for change in stretches for _ in range(12)]
    return [Step(step=number, **healthy | change) for number, change in enumerate(changes, 1)]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (steps({"tied_share": 1.0, "reward": 1.0}), "too_easy"),
        (steps({"tied_share": 1.0, "reward": 0.0, "best_reward": 0.0}), "too_hard"),
        (steps({}, {"tied_share": 1.0, "reward": 0.25, "entropy": 0.0, "actions": {"a": 1.0}}), "collapsed"),
        (steps({"unparsed_share": 0.9}), "invalid_actions"),
        (steps({"complaint_share": 0.9}), "complaints"),
        (steps({"closed_share": 0.5}), "closed_by_budget"),
        (steps({"cut_off_share": 0.5}), "cut_off"),
        (steps({"shaping": -0.3}, {"shaping": 0.0, "reward": 0.2}), "shaping"),
        (steps({"logprob_gap": 2.0}), "logprob_gap"),
        (steps({"lost_share": 0.3}), "losing_episodes"),
    ],
)
def test_each_trouble_gets_its_own_diagnosis_with_a_setting_to_change(history, expected):
    [diagnosis] = diagnose(history)
    assert diagnosis.id == expected and "`" in diagnosis.fix and any(map(str.isdigit, diagnosis.evidence))


def test_a_healthy_run_shows_no_diagnosis_at_any_step():
    mastered = steps({"reward": 0.2}, {"reward": 0.7}, {"reward": 1.0, "tied_share": 1.0})
    for history in (mastered, get_run("example").steps):
        assert not any(diagnose(history[:count]) for count in range(len(history) + 1))
