"""envlab overrides, calls or stands in for these parts of its libraries. If one changes, read it and its user anew."""

import hashlib
import inspect

import pytest
from transformers import Trainer
from trl import GRPOTrainer
from trl.generation.vllm_generation import VLLMGeneration
from trl.trainer.utils import use_adapter

# For training/learning/trl_adapter.py and training/sampling/vllm_sampler.py.
TRL = [
    (GRPOTrainer._compute_loss, "915e93617153"),
    (GRPOTrainer._get_per_token_logps_and_entropies, "fb3fb5709174"),
    (GRPOTrainer._load_optimizer_and_scheduler, "005a30e555a9"),
    (GRPOTrainer._save_checkpoint, "1eb48b06e1a6"),
    (Trainer.train, "9a3c2bcd066d"),
    (Trainer._prepare_for_training, "3b0b65067b69"),
    (Trainer._run_epoch, "7b84b29795f8"),
    (Trainer.training_step, "e9760c8ee103"),
    (Trainer._load_from_checkpoint, "a2804e8d93a2"),
    (Trainer._load_optimizer_and_scheduler, "741032f57d6f"),
    (Trainer._load_rng_state, "d5ebdfc0a088"),
    (Trainer._save_checkpoint, "a9111e30faa9"),
    (use_adapter, "edd0e493f99f"),
    (VLLMGeneration.generate, "2baee4dec1b8"),
    (VLLMGeneration.sync_weights, "63d669fb3230"),
]


@pytest.mark.parametrize(("code", "digest"), TRL, ids=lambda each: getattr(each, "__qualname__", ""))
def test_a_library_has_not_changed_what_envlab_builds_on(code, digest):
    assert hashlib.sha256(inspect.getsource(code).encode()).hexdigest()[:12] == digest
