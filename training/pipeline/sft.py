"""The warm start: TRL's SFT on the policy's tokens of a teacher's successful episodes."""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from envs.play.environment import Environment
from training.learning.config import shared_options
from training.learning.trl_adapter import on_one_device
from training.models.loading import load_tokenizer, load_trainable
from training.prompts.dialogue import Dialogue
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec
from training.store.monitor import Monitor
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)

NO_LOSS = -100


def sequences(episode: Episode, dialogue: Dialogue) -> list[dict[str, list[int]]]:
    """One sequence while each turn's context continues the last. Only valid replies have labels."""
    found: list[dict[str, list[int]]] = []
    history = [*episode.lead_in, *episode.turns]
    for place, turn in enumerate(episode.turns, len(episode.lead_in)):
        if turn.action is None or turn.error:
            continue
        context, reply = dialogue.context_at(history[:place], turn.observation), dialogue.reply(turn)
        continues = found and context[: len(found[-1]["input_ids"])] == found[-1]["input_ids"]
        labels = found.pop()["labels"] if continues else []
        found.append(
            {"input_ids": context + reply, "labels": labels + [NO_LOSS] * (len(context) - len(labels)) + reply}
        )
    return found


class _Progress(TrainerCallback):
    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.began = monitor, time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" in logs:
            done, total = state.global_step, state.max_steps
            logger.info(f"SFT step {done}/{total}: loss {logs['loss']:.3f}")
            left = (time.monotonic() - self.began) / done * (total - done)
            self.monitor.show(done=done, total=total, note="", seconds_left=left)
            self.monitor.poll(now=True)


def imitate(
    episodes: list[Episode], environment: Environment, spec: RunSpec, store: RunStore, monitor: Monitor
) -> None:
    tokenizer = load_tokenizer(spec.model)
    model = load_trainable(spec.model, spec.seed, store.start if store.start.exists() else None, narrow=False)
    dialogue = Dialogue(tokenizer, environment, spec.prompt, council(spec, model))
    rows = [row for e in episodes for row in sequences(e, dialogue) if len(row["input_ids"]) <= spec.prompt.max_tokens]
    if not rows:
        raise EnvlabError("Every episode of the teacher is longer than `prompt.max_tokens`. Raise that.")
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(
            output_dir=scratch,
            num_train_epochs=spec.sft.epochs,
            learning_rate=spec.sft.learning_rate,
            per_device_train_batch_size=spec.sft.batch_size,
            warmup_steps=0.05 if len(rows) > 20 * spec.sft.batch_size else 0,
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            **shared_options(spec),
        )
        trainer = SFTTrainer(
            model,
            on_one_device(config),
            train_dataset=Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[_Progress(monitor)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        model.save_pretrained(scratch)
        store.keep_adapter(Path(scratch), store.sft)
