"""The plain path samples and trains with the fast path removed, and computes the same."""

import subprocess
import sys
from pathlib import Path

import torch

from tests.trainers import TreeRun, adapted_model, relative_error
from training.models.loading import load_tokenizer, load_trainable
from training.spec.run_spec import ModelSpec

SCHEMA = {
    "type": "object",
    "properties": {"kind": {"enum": ["animal", "fruit", "vehicle"]}, "why": {"type": "string"}},
    "required": ["kind", "why"],
}
WITHOUT_THE_FAST_PATH = """
import sys
from pathlib import Path

sys.modules["training.models.fast"] = None  # Importing it, or anything in it, now fails.

import torch

import training.pipeline.loop
from tests.training.test_plain_path import take_step

folder = Path(sys.argv[2])
torch.save(take_step(sys.argv[1], folder, fast=False), folder / "plain.pt")
"""


def take_step(checkpoint, folder, fast):
    """Loads the checkpoint with the adapter in `folder`, samples two groups of two turns, and learns from them."""
    spec = ModelSpec(name=checkpoint)
    model = load_trainable(spec, 0, folder / "adapter", store_in_16_bits=True, fast=fast)
    rewards = [0, 1, 1, 1, 0, 0]
    settings = {"train.exploration": 0.1}
    run = TreeRun(load_tokenizer(spec), folder, rewards, settings, turns=2, schema=SCHEMA, model=model, fast=fast)
    run.train()
    return {
        "ids": [row.ids for row in run.rows],
        "log_probs": torch.tensor([choice.log_prob for row in run.rows for choice in row.choices]),
        "logprob_gap": run.metrics.logprob_gap,
        "gradient": run.learner.gradients[0],
        "shortcuts": {
            "16-bit storage": model.get_output_embeddings().weight.element_size() == 2,
            "fused adapters": any(type(module).__name__ == "FusedLoraLinear" for module in model.modules()),
            "attention in blocks": run.model.network.attention.__name__ == "block_attention",
            "activation cache": run.learner.activations is not None,
        },
    }


def test_a_step_without_the_fast_path_has_the_same_log_probabilities_and_gradient(tiny, tmp_path):
    adapted_model().save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    command = [sys.executable, "-c", WITHOUT_THE_FAST_PATH, tiny, tmp_path]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-2000:]
    plain = torch.load(tmp_path / "plain.pt")
    fast = take_step(tiny, tmp_path, fast=True)

    assert all(fast["shortcuts"].values())
    assert not any(plain["shortcuts"].values())
    assert plain["ids"] == fast["ids"]
    torch.testing.assert_close(plain["log_probs"], fast["log_probs"], atol=1e-4, rtol=0)
    assert plain["logprob_gap"] < 1e-4
    assert relative_error(plain["gradient"], fast["gradient"]) < 2e-5
