"""The warm start: TRL's `SFTTrainer` on a teacher's episodes, with loss on the policy's tokens alone."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from envs.core.records import Episode
from training.learning.config import shared_options
from training.learning.trl_adapter import on_one_device
from training.prompts.dialogue import Dialogue
from training.spec.run_spec import RunSpec

IGNORE_INDEX = -100  # the label of a token that carries no loss
WARMUP_RATIO = 0.05
MIN_BATCHES_FOR_WARMUP = 20  # The first step of a warm-up has a rate of 0, which a very short run cannot spare.

OnStep = Callable[[int, int, float], None]  # takes the step, the number of steps, and the loss


class Example(TypedDict):
    """A tokenised row, as `SFTTrainer` takes it."""

    input_ids: list[int]
    labels: list[int]


def examples_of(episode: Episode, dialogue: Dialogue) -> list[Example]:
    """An episode's valid replies, each after its context. Turns share a row while each context extends the last."""
    examples: list[Example] = []
    history = [*episode.lead_in, *episode.turns]
    for index, turn in enumerate(episode.turns, len(episode.lead_in)):
        if turn.action is None or turn.error:
            continue
        context = dialogue.context_at(history[:index], turn.observation)
        reply = dialogue.reply(turn)
        labels = []
        if examples and _starts_with(context, examples[-1]["input_ids"]):
            labels = examples.pop()["labels"]
        labels += [IGNORE_INDEX] * (len(context) - len(labels))
        examples.append({"input_ids": context + reply, "labels": labels + reply})
    return examples


def fine_tune(model: Any, tokenizer: Any, examples: Sequence[Example], spec: RunSpec, on_step: OnStep) -> None:
    """Trains the model's adapter in place. `on_step` may raise to end the training."""
    has_warmup = len(examples) > MIN_BATCHES_FOR_WARMUP * spec.sft.batch_size
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(
            output_dir=scratch,
            num_train_epochs=spec.sft.epochs,
            learning_rate=spec.sft.learning_rate,
            per_device_train_batch_size=spec.sft.batch_size,
            warmup_steps=WARMUP_RATIO if has_warmup else 0,  # transformers reads a value below 1 as a ratio.
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            **shared_options(spec),
        )
        trainer = SFTTrainer(
            model,
            on_one_device(config),
            train_dataset=Dataset.from_list(list(examples)),
            processing_class=tokenizer,
            callbacks=[_StepCallback(on_step)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


class _StepCallback(TrainerCallback):
    def __init__(self, on_step: OnStep) -> None:
        self.on_step = on_step

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" in logs:
            self.on_step(state.global_step, state.max_steps, logs["loss"])


def _starts_with(ids: list[int], prefix: list[int]) -> bool:
    return ids[: len(prefix)] == prefix
