"""Runs that start from something: an earlier adapter, or SFT on a teacher's episodes."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import training
from envs.play.baselines import Oracle
from tests.policies import play_held_out
from tests.servers.chat import chat
from tests.servers.handwritten import socket
from tests.servers.quiz import best_action
from tests.stored import FORMAT_1
from training.learning.sft import IGNORE_INDEX, examples_of, fine_tune
from training.models.adapters import adapter_folder
from training.models.loading import load_trainable
from training.pipeline.play import Game
from training.pipeline.teacher import save_demonstration
from training.prompts.dialogue import Dialogue
from training.store.home import open_run


def played(run_id, phase):
    return [
        (e.actions, [token.probability for t in e.turns for token in t.tokens])
        for e in training.episodes(run_id, phase)
    ]


def test_a_run_continued_from_an_adapter_begins_where_that_ended(quick, serve, hub):
    url = serve(socket()).url
    first = quick(url, {"train.learning_rate": 0.05, "model.lora_rank": 4, "model.lora_targets": "q_proj, down_proj"})
    folder = open_run(first.id).adapter
    hub.repos["models", "ada/first"] = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert played(first.id, "before") != played(first.id, "after")
    assert adapter_folder(str(folder)) == adapter_folder(first.id)
    for reference in (first.id, "ada/first"):
        second = quick(url, {"model.adapter": reference})
        assert played(second.id, "before") == played(first.id, "after")
    old, new = (load_file(open_run(run.id).adapter / "adapter_model.safetensors") for run in (first, second))
    assert old.keys() == new.keys() and len(old) == 8 and not all(torch.equal(old[name], new[name]) for name in old)


def test_the_released_run_continues_as_an_adapter(quick, home):
    shutil.copytree(FORMAT_1, home / "released")
    spec = open_run("released").spec()
    as_released = {"model.name": spec.model.name, "env.max_turns": 2, "eval.episodes": 2}
    small = {"train.steps": 1, "train.tasks_per_step": 1}
    continued = quick("triage", as_released | small | {"model.adapter": "released"})

    for now, then in zip(played(continued.id, "before"), played("released", "after"), strict=True):
        assert now[0] == then[0]
        assert now[1] == pytest.approx(then[1], abs=1e-3)
    assert not any("prompt" in caution for caution in continued.report.cautions)


def test_sft_labels_the_policys_tokens_alone(connected, tokenizer):
    for settings, count in (({"train.credit": "episode"}, 1), ({}, 4)):
        environment = connected("adpolicy", settings)
        episode = next(each for each in play_held_out(environment, Oracle()) if len(each.turns) == 4)
        rows = examples_of(episode, Dialogue(tokenizer, environment, environment.spec.prompt, None))
        labelled = [label for row in rows for label in row["labels"] if label >= 0]
        assert len(rows) == count
        assert tokenizer.decode(labelled) == "".join(f"{turn.completion}<|im_end|>" for turn in episode.turns)
        assert all(label in (IGNORE_INDEX, token) for row in rows for token, label in zip(*row.values(), strict=True))


def test_trl_takes_the_sft_loss_over_the_labelled_tokens_alone(tiny, tokenizer):
    """Fails if `SFTTrainer` stops honouring ready-made labels, which would train on observations in silence."""
    spec = training.make_spec({"model.name": tiny})
    model = load_trainable(spec.model, spec.seed, None, store_in_16_bits=False)
    example = {"input_ids": [11, 12, 13, 14, 15], "labels": [IGNORE_INDEX] * 3 + [14, 15]}
    expected = model(**{name: torch.tensor([ids], device=model.device) for name, ids in example.items()}).loss.item()
    losses = []
    fine_tune(model, tokenizer, [example], spec, lambda step, steps, loss: losses.append(loss))
    assert losses == [pytest.approx(expected, abs=1e-3)]


def test_an_endpoint_teaches_and_each_stage_is_credited_with_its_own_gain(quick, serve):
    """Only `fruit` pays here, which a tiny model can learn. The teacher is right a third of the time."""
    teacher = serve(chat(lambda system, user: str(best_action({"word": user.split()[1]})).replace("'", '"'))).url
    url = serve(socket(turns=1, pay=lambda quiz, action, right: float(action["kind"] == "fruit"))).url
    run = quick(
        url,
        {"sft.teacher": teacher, "sft.episodes": 60, "sft.epochs": 3, "sft.learning_rate": 0.01, "eval.episodes": 24},
    )
    kept = sum(episode.score for episode in training.episodes(run.id, "teacher"))
    assert f"{kept:.0f} of the teacher's 60 episodes are kept" in open_run(run.id).log_path.read_text()
    sft, grpo = run.report.stages
    assert (sft.name, sft.verdict, sft.after.mean, grpo.name, grpo.delta.mean) == ("SFT", "improved", 1, "GRPO", 0)
    assert training.compare(f"{run.id}:before", f"{run.id}:sft").delta == sft.delta


def test_saved_play_teaches_but_never_from_a_held_out_task(quick):
    spec = training.make_spec({})
    with pytest.raises(training.EnvlabError, match="once an episode has been saved"):
        quick("triage", {"sft.teacher": "play"})
    for seed in (3, 1_000_000):
        game = Game(spec, seed=seed)
        while not game.is_over:
            game.let_play("oracle")
        save_demonstration("triage", game.episode)
    run = quick("triage", {"sft.teacher": "play", "eval.episodes": 2})
    assert [episode.reset["seed"] for episode in training.episodes(run.id, "teacher")] == [3]


def test_a_teacher_that_never_succeeds_is_explained(quick):
    run = quick("triage", {"sft.teacher": "oracle", "sft.episodes": 4, "eval.success": 2, "eval.episodes": 2}, "failed")
    assert "reached `eval.success` (2); the best scored 1.0" in run.error
