"""The real engine, colocated, wherever vLLM imports; and TRL's server branch against a stand-in client."""

import functools

import pytest
import torch

import training
from tests.models import local_policy, random_model
from tests.policies import play_held_out
from tests.servers.handwritten import socket
from tests.trainers import server_generation
from tests.training.test_trainer import WITH_TEXT
from training.sampling.vllm_sampler import VllmSampler


def test_through_a_server_no_rollout_continues_anothers_history(connected, tokenizer):
    """The stand-in answers as TRL's server does: `n` replies for each prompt, each with its prompt's code word."""

    def generate(prompts, n, **options):
        words = [tokenizer.decode(ids).rpartition("code: ")[2].split("<")[0] for ids in prompts for _ in range(n)]
        replies = [tokenizer(f'{{"kind": "fruit", "why": "{word}"}}<|im_end|>')["input_ids"] for word in words]
        return {"prompt_ids": prompts, "completion_ids": replies, "logprobs": [[[-1.0]] * len(ids) for ids in replies]}

    app = socket(turns=3, show=lambda quiz: {"code": f"w{quiz.seed}t{quiz.turn}"})
    environment = connected(app, {"env.action_schema": WITH_TEXT})
    policy = local_policy(random_model(), tokenizer, environment, 1.0)
    policy.sampler = VllmSampler(server_generation(generate), policy.model.grammars)
    turns = [turn for episode in play_held_out(environment, policy, 8) for turn in episode.turns]
    assert len(turns) == 24 and all(turn.action["why"] == turn.observation["code"] for turn in turns)


@pytest.mark.vllm
def test_colocated_vllm_samples_under_the_grammar_with_the_weights_of_each_step(
    quick, serve, tokenizer, tmp_path, monkeypatch
):
    pytest.importorskip("vllm")
    from trl.generation import vllm_generation

    if not torch.cuda.is_available():
        # The CPU build repacks its weights, which a sync would then miss.
        from vllm.model_executor.layers import utils

        def plain(layer, remove_weight):
            layer.cpu_linear = torch.nn.functional.linear

        monkeypatch.setattr(utils, "dispatch_cpu_unquantized_gemm", plain)
        monkeypatch.setattr(
            vllm_generation, "LLM", functools.partial(vllm_generation.LLM, enforce_eager=True, dtype="float32")
        )
    model = random_model(hidden_size=128, head_dim=64, num_attention_heads=2, initializer_range=0.05)
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    settings = {
        "model.name": str(tmp_path / "model"),
        "train.backend": "vllm",
        "train.steps": 8,
        "train.group_size": 8,
        "train.learning_rate": 0.01,
        "env.action_schema": WITH_TEXT,
        "actions.string_tokens": 4,
        "vllm.context_length": 1024,
    }
    run = quick(serve(socket(pay=lambda quiz, action, right: float(action["kind"] == "fruit"))).url, settings)
    assert all(step.valid_rate == 1 for step in run.steps)
    # At this rate, weights that were a step old would be far off.
    assert max(step.logprob_gap for step in run.steps) < (0.25 if torch.cuda.is_available() else 0.02)
    assert run.steps[-1].reward > run.steps[0].reward
    assert {len(episode.turns) for episode in training.episodes(run.id, "train")} == {2}
