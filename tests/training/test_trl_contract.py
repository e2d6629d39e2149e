"""`training/learning/grpo.py` overrides or calls these private methods. If one changes, read it anew."""

import hashlib
import inspect

import pytest
from transformers import Trainer
from trl import GRPOTrainer

READ = [
    (GRPOTrainer.training_step, "9e18632f7dd8"),
    (GRPOTrainer._prepare_inputs, "b90a8771e67c"),
    (GRPOTrainer._calculate_rewards, "736ae29b0838"),
    (GRPOTrainer._generate, "aa81c06f4213"),
    (GRPOTrainer._generate_and_score_completions, "cbf5f031aaf7"),
    (GRPOTrainer._get_per_token_logps_and_entropies, "fb3fb5709174"),
    (GRPOTrainer._compute_loss, "915e93617153"),
    (GRPOTrainer._save_checkpoint, "1eb48b06e1a6"),
    (Trainer._save_checkpoint, "a9111e30faa9"),
]


@pytest.mark.parametrize(("method", "digest"), READ, ids=[method.__qualname__ for method, _ in READ])
def test_trl_has_not_changed_what_envlab_builds_on(method, digest):
    assert hashlib.sha256(inspect.getsource(method).encode()).hexdigest()[:12] == digest
