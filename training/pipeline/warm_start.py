"""Runs SFT for a run: loads the model, shows the progress, and stores the adapter."""

import logging
import tempfile
import time
from pathlib import Path

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from training.learning.sft import examples_of, fine_tune
from training.models.loading import load_tokenizer, load_trainable
from training.pipeline.run_context import RunContext
from training.prompts.dialogue import Dialogue
from training.sampling.advisors import council
from training.store.monitor import seconds_left

logger = logging.getLogger(__name__)


def imitate(run: RunContext, episodes: list[Episode]) -> None:
    """Fine-tunes an adapter on the episodes, and saves it as the run's `sft/`."""
    spec = run.spec
    tokenizer = load_tokenizer(spec.model)
    adapter = run.store.start if run.store.start.exists() else None
    model = load_trainable(spec.model, spec.seed, adapter, store_in_16_bits=False)

    dialogue = Dialogue(tokenizer, run.environment, spec.prompt, council(spec, model))
    examples = [example for episode in episodes for example in examples_of(episode, dialogue)]
    examples = [example for example in examples if len(example["input_ids"]) <= spec.prompt.max_tokens]
    if not examples:
        raise EnvlabError("Every episode of the teacher is longer than `prompt.max_tokens`. Raise that.")

    began = time.monotonic()

    def on_step(step: int, steps: int, loss: float) -> None:
        logger.info(f"SFT step {step}/{steps}: loss {loss:.3f}")
        run.monitor.show(done=step, total=steps, note="", seconds_left=seconds_left(began, step, steps))
        run.monitor.poll()

    fine_tune(model, tokenizer, examples, spec, on_step)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        run.store.copy_adapter(Path(scratch), run.store.sft)
