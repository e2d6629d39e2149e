"""What `train.credit = "auto"` chooses, and whole runs on its choices."""

import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import training
from envs.health.checks import examine
from envs.play.baselines import RandomPolicy, blind_mixes
from tests.policies import play_held_out, scores
from tests.servers.games import CodeWord, Corridor, Gamble
from tests.servers.handwritten import socket
from tests.training.test_runs import transcript, weights
from tests.training.test_trainer import WITH_TEXT
from training.learning.grpo import GrpoLearner
from training.learning.search import regret
from training.pipeline.loop import StepLog
from training.pipeline.planning import plan
from training.pipeline.policies import policy_spec
from training.pipeline.probe import workload
from training.sampling.local_sampler import LocalSampler
from training.store.home import open_run


@pytest.fixture(autouse=True)
def any_pace(monkeypatch):
    """The load on the machine does not change a plan."""
    monkeypatch.setattr(plan, "SEARCH_CALLS", {0: 500})


@pytest.fixture
def planned(connected):
    def choices(target, settings=None):
        environment = connected(target, settings)
        *_, health = examine(environment, workload(environment.spec), cheap=True)
        made = plan.make_plan(environment, environment.spec, health, lambda ended: None)
        assert all(chosen.reason for chosen in made.chosen)
        return plan.with_plan(environment.spec, made)

    return choices


@pytest.mark.parametrize(
    ("switches", "history"),
    [
        ({"game": Corridor}, 0),
        ({"game": Corridor, "seeded": False}, 0),
        ({"game": Gamble}, 0),
        ({"game": CodeWord}, None),
    ],
    ids=["all in view", "unseeded", "chance", "memory"],
)
def test_history_is_left_out_only_where_the_observation_is_enough(planned, switches, history):
    spec = planned(socket(**switches), {"env.max_turns": 8})
    assert (spec.prompt.history, spec.train.credit) == (history, "turn")
    assert spec.train.search > 0


def test_free_text_is_not_searched_and_keeps_its_history(planned):
    spec = planned(socket(game=CodeWord), {"env.action_schema": WITH_TEXT})
    assert (spec.train.credit, spec.train.search, spec.prompt.history) == ("episode", 0, None)


def test_what_the_user_sets_wins_even_if_it_is_the_default(planned):
    given = {"train.group_size": 8, "train.tasks_per_step": 3, "prompt.history": None, "train.search": 0}
    spec = planned(socket(game=Corridor), given)
    assert (spec.train.group_size, spec.train.tasks_per_step, spec.prompt.history, spec.train.search) == (8, 3, None, 0)


def with_labels(count):
    labels = [f"a_rather_long_label_{number}" for number in range(count)]
    return {"env.action_schema": {"type": "object", "properties": {"kind": {"enum": labels}}, "required": ["kind"]}}


@pytest.mark.parametrize(
    ("labels", "settings", "system"),
    [
        (80, {}, "{goal}"),
        (8, {}, None),
        (80, {"train.search": 0}, None),
        (80, {"actions.grammar": False}, None),
        (80, {"model.name": "HuggingFaceTB/SmolLM2-360M-Instruct"}, None),
        (80, {"prompt.system": None}, None),
    ],
)
def test_a_long_list_of_labels_is_left_out_only_where_grammar_and_search_stand_in(planned, labels, settings, system):
    assert planned(socket(turns=1), with_labels(labels) | settings).prompt.system == system


def test_an_adapter_that_never_saw_the_list_of_labels_goes_on_without_it(quick, serve):
    url = serve(socket(turns=1)).url
    first = quick(url, with_labels(80) | {"prompt.system": "{goal}"})
    assert quick(url, with_labels(80) | {"model.adapter": first.id}).spec.prompt.system == "{goal}"
    assert policy_spec(first.id, {"env.source": "triage"}).prompt.system == "{goal}"


def test_a_code_word_from_the_first_turn_is_in_view_where_it_is_the_target(quick, serve, monkeypatch, tokenizer):
    """The tiny random model is too slow to learn it. `benchmarks.learning codeword` does so with a real one."""
    targets = []
    update = GrpoLearner.update

    def watched(self, rows, of_step):
        targets.extend(of_step)
        return update(self, rows, of_step)

    monkeypatch.setattr(GrpoLearner, "update", watched)
    run = quick(serve(socket(game=CodeWord)).url, {"train.steps": 7})
    assert len(targets) > 7
    for target in targets:
        [text] = [tokenizer.decode(row.ids) for row in target.rows]
        assert re.search(r'The code word is (\w+)\..*What was the code word\?.*"kind": "\1"', text, re.DOTALL)
    assert run.plan.seconds > 0 and "chose: `prompt.history` is all turns." in open_run(run.id).log_path.read_text()
    turns = [turn for episode in training.episodes(run.id, "train") for turn in episode.turns]
    assert any(turn.advantage for turn in turns) and {turn.discounted_return for turn in turns} >= {0, 0.95, 1}


def test_a_run_with_search_resumes_exactly(quick, serve, monkeypatch):
    url = serve(socket(game=Gamble)).url
    settings = {"train.steps": 4, "prompt.history": 0, "train.search": 40}
    unbroken = quick(url, settings)
    begin = StepLog.begin
    stops = {3}

    def interrupted(self, step):
        if step in stops:
            stops.remove(step)
            self.store.request_stop()
        return begin(self, step)

    monkeypatch.setattr(StepLog, "begin", interrupted)
    broken = training.resume(quick(url, settings, "stopped").id)
    assert broken.status == "done" and all(step.targets for step in broken.steps[2:])
    assert transcript(broken.id) == transcript(unbroken.id)
    torch.testing.assert_close(weights(broken.id), weights(unbroken.id), atol=1e-6, rtol=0)


def test_a_run_may_end_early_only_if_the_user_has_not_set_its_length(planned):
    assert planned(socket(game=Gamble)).train.stop_early
    for given in ({"train.steps": 60}, {"train.stop_early": False}, {"train.search": 0}):
        assert not planned(socket(game=Gamble), given).train.stop_early


def test_a_run_that_ends_early_keeps_the_weights_that_played_so_well(quick, serve, monkeypatch):
    monkeypatch.setattr(regret, "MAX_FINAL_REGRET", 1)  # The tiny model masters nothing.
    monkeypatch.setattr(regret, "MIN_FINAL_TASKS", 8)
    url = serve(socket(game=Gamble)).url
    settings = {"train.steps": 5, "prompt.history": 0, "train.search": 40, "train.checkpoint_every": 3}
    whole = quick(url, settings)
    early = quick(url, settings | {"train.stop_early": True, "train.checkpoint_every": 10})
    assert [step.regret for step in early.steps] == [step.regret for step in whole.steps[:3]]
    assert (len(whole.steps), list(early.report.held_out), early.spec.train.steps) == (5, [0, 3], 5)
    third = load_file(open_run(whole.id).checkpoint(3) / "adapter_model.safetensors")
    torch.testing.assert_close(weights(early.id), third, atol=1e-6, rtol=0)

    open_run(early.id).update(status="stopped", finished=["check", "baseline", "before"])
    assert len(training.resume(early.id).steps) == 3


def test_a_continued_adapter_keeps_its_history_and_gets_no_caution(quick, serve):
    url = serve(socket(game=Corridor)).url
    first = quick(url, {"prompt.history": 0, "env.max_turns": 4})
    second = quick(url, {"model.adapter": first.id, "env.max_turns": 4})
    assert (first.spec.train.optimiser, second.spec.train.optimiser) == ("muon", "adamw")
    assert second.spec.prompt.history == 0
    assert not any("prompt" in caution for caution in second.report.cautions)

    [script] = training.export(first.id, "script")
    assert "learning_rate=5e-05," in Path(script).read_text()  # Muon's would not suit stock TRL.


def test_before_is_reused_only_for_the_same_model_and_prompt(quick, serve, monkeypatch):
    url = serve(socket()).url
    greedy_requests = []
    sample = LocalSampler.sample

    def counted(self, requests, temperature):
        greedy_requests.extend([] if temperature else requests)
        return sample(self, requests, temperature)

    def run(settings=None):
        greedy_requests.clear()
        ended = quick(url, {"train.steps": 1} | (settings or {}))
        return ended, len(greedy_requests)

    monkeypatch.setattr(LocalSampler, "sample", counted)
    first, asked = run()
    again, asked_again = run({"seed": 1})
    assert (asked, asked_again) == (32, 16)  # 8 episodes of 2 turns, before and after, and then only after
    assert again.report.before.mean == first.report.before.mean
    assert run({"prompt.goal": "Sort the words."})[1] == 32
    assert run({"model.adapter": first.id})[1] == 32


def test_sampled_play_is_shown_where_it_is_far_above_greedy_play(quick, serve):
    """An untrained model that plays greedily is soon stuck at one door. Sampling gets through."""
    settings = {"prompt.history": 0, "train.search": 0, "train.learning_rate": 1e-9, "eval.episodes": 24}
    report = quick(serve(socket(game=Corridor)).url, settings).report
    assert report.sampled.mean > report.after.mean + 0.3
    assert any("when it samples" in caution for caution in report.cautions)


def test_blind_play_can_be_a_random_mix_of_moves(connected):
    class Biased(Corridor):
        """No sign ever says `vehicle`, and that move changes nothing."""

        def reset(self, seed=None, **arguments):
            super().reset(seed)
            self.signs = [sign.replace("vehicle", "fruit" if seed % 2 else "animal") for sign in self.signs]
            return self.observe()

    environment = connected(socket(game=Biased, doors=8), {"env.max_turns": 16})
    mixes = blind_mixes(play_held_out(environment, RandomPolicy(), 12))
    assert all({"kind": "vehicle"} not in mix.actions for mix in mixes)
    mixed, by_chance = (sum(scores(environment, policy, 48)) for policy in (mixes[0], RandomPolicy()))
    assert mixed > 2 * by_chance
