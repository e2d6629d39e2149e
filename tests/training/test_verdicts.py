"""Real runs, of scripted policies and of a tiny model, whose verdict must be true."""

import random
import secrets

import pytest

import training
from envs.core.seeds import FIRST_HELD_OUT_SEED, derive
from tests.policies import Apologising, Rule
from tests.servers import standard
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action, one_question, wrong_action
from tests.servers.running import has_logged
from training.reports.story import load_story
from training.store.home import stores


def knowing(share, salt, otherwise=wrong_action):
    """Answers a fixed `share` of the questions rightly."""
    return Apologising(lambda seen: (best_action if derive(salt, seen["shelf"]) % 100 < share else otherwise)(seen))


def quiz_with(shift=0.0, scale=1.0, noise=0.0, ids=False, failing=0, **switches):
    def pay(quiz, action, right):
        if quiz.seed >= FIRST_HELD_OUT_SEED and derive("fails", quiz.seed) % 100 < failing:
            raise RuntimeError("The grader is down.")
        return shift + scale * (right + random.gauss(0, noise))

    show = (lambda quiz: {"ticket": f"Ticket {secrets.token_hex(3)}"}) if ids else None
    return standard.standard(turns=1, pay=pay, show=show, **switches)


def disguise(seed):
    """The same quiz, after changes that must leave a verdict as it is. Each seed has one for sure, and some others."""
    rng = random.Random(seed)
    scale = 10.0 ** rng.choice([-6, -2, 3, 6])
    changes = [
        {"shift": -10 * rng.uniform(1, 100)},
        {"shift": 10 ** rng.uniform(2, 9)},
        {"scale": scale},
        {"noise": 0.001},
        {"ids": True},
        {"failing": 20},
    ]
    chosen = changes[seed % len(changes)]
    for other in rng.sample(changes, 2) if seed >= len(changes) else []:
        chosen = other | chosen
    return chosen | {"shift": chosen.get("shift", 0) * chosen.get("scale", 1)}


@pytest.mark.parametrize("seed", range(8))
def test_no_disguise_of_the_environment_makes_or_unmakes_a_gain(quick, serve, seed):
    url = serve(quiz_with(**disguise(seed))).url
    policies = {
        "weak": knowing(25, seed),
        # It is right exactly as often, and apologises where the other is wrong.
        "shy": knowing(25, seed, otherwise=lambda seen: None),
        "strong": knowing(100, seed),
    }
    runs = {name: quick.evaluate(policy, url, {"eval.episodes": 32}).id for name, policy in policies.items()}
    again = quick.evaluate(policies["weak"], url, {"eval.episodes": 32}).id

    def verdict(before, after):
        return training.compare(runs.get(before, before), runs.get(after, after)).verdict

    assert verdict("weak", again) == verdict(again, "weak") == "no_detectable_change"
    assert {verdict("weak", "shy"), verdict("shy", "weak")} <= {"no_detectable_change", None}
    assert (verdict("weak", "strong"), verdict("shy", "strong")) == ("improved", "improved")
    assert verdict("strong", "weak") == "worse"


def test_noise_does_not_break_ties_in_favour_of_a_change_too_small_to_tell(quick, serve):
    url = serve(quiz_with(noise=0.001)).url
    never = quick.evaluate(Rule(wrong_action), url)
    lucky = {episode.first_observation["shelf"] for episode in list(training.episodes(never.id, "after"))[:5]}
    five = quick.evaluate(Rule(lambda seen: (best_action if seen["shelf"] in lucky else wrong_action)(seen)), url)
    report = training.compare(never.id, five.id)
    assert (report.verdict, report.paired, report.wins, report.losses) == ("no_detectable_change", True, 5, 0)


@pytest.mark.parametrize("changes", [{"noise": 0.001}, {"ids": True}])
def test_one_question_is_one_task_however_often_it_is_asked(quick, serve, changes):
    url = serve(quiz_with(start=one_question, **changes)).url
    report = training.compare(*(quick.evaluate(Rule(choose), url).id for choose in (wrong_action, best_action)))
    assert (report.verdict, report.n) == ("no_detectable_change", 1)
    assert "on 1 held-out task (24 episodes)" in report.sentence and "too small to tell" in report.cautions[0]


def test_a_policy_that_only_apologises_is_worse_where_every_answer_costs(quick, serve):
    url = serve(quiz_with(shift=-10)).url
    right, sorry = (quick.evaluate(policy, url) for policy in (Rule(), Apologising(lambda seen: None)))
    assert (sorry.report.after.mean, sorry.report.after.finished_share) == (-10, 0)
    report = training.compare(right.id, sorry.id)
    assert report.sentence.startswith("Worse: the mean score went from -9.00 to -10.00")
    assert "100% of episodes finished before and 0% after" in " ".join(report.cautions)


def grader(is_down):
    def pay(quiz, action, right):
        if is_down(quiz, action):
            raise RuntimeError("The judge's key has expired.")
        return float(right)

    return standard.standard(turns=1, pay=pay)


def in_phase(name):
    return any(store.state().progress.phase == name for store in stores())


def test_a_grader_that_fails_before_training_stops_the_run_and_yields_no_gain(quick, serve):
    outage = [True]
    url = serve(grader(lambda *_: outage and in_phase("before"))).url
    run = quick(url, {"train.learning_rate": 1e-9}, "stopped")
    assert "The judge's key has expired." in run.error and run.report is None
    outage.clear()
    report = training.resume(run.id).report
    assert (report.verdict, report.delta.mean) == ("no_detectable_change", 0)


def test_an_error_that_spares_other_actions_is_found_out_once_the_same_action_gets_through(quick, serve):
    outage = [True]
    url = serve(grader(lambda quiz, action: outage and action["kind"] == "fruit")).url
    first = quick.evaluate(Rule(), url)
    outage.clear()
    report = training.compare(first.id, quick.evaluate(Rule(), url).id)
    assert report.verdict != "improved" and report.before.unscored > 0


def test_a_grader_that_fails_in_training_stops_the_run_in_its_own_words(quick, serve):
    run = quick(serve(grader(lambda *_: has_logged(2))).url, {"train.steps": 6}, "stopped")
    assert "The judge's key has expired." in run.error and (len(run.steps), run.diagnoses) == (2, [])


def test_an_evaluation_that_scores_nothing_fails(quick, serve):
    run = quick.evaluate(Rule(), serve(grader(lambda *_: True)).url, {"eval.episodes": 4})
    assert (run.status, run.report) == ("failed", None) and "The judge's key has expired." in run.error
    run = quick.evaluate(Rule(), serve(socket(pay=lambda *_: None)).url)
    assert run.status == "failed" and "without a reward" in run.error


def test_a_run_whose_every_prompt_is_too_long_stops_and_says_so(quick, serve):
    run = quick(serve(socket()).url, {"prompt.max_tokens": 16}, "failed")
    assert "longer than the context" in run.error and "`prompt.max_tokens`" in run.error


@pytest.mark.parametrize(("pay", "meaning"), [(1.0, "succeeds in 100% of tries"), (0.9, "")])
def test_the_story_counts_successes_only_where_their_mark_is_in_reach(quick, serve, pay, meaning):
    run = quick.evaluate(Rule(), serve(socket(turns=1, pay=lambda quiz, action, right: pay * right)).url)
    assert [bar.meaning for bar in load_story(run.id).bars if bar.role == "after"] == [meaning]
