"""A short run as `envlab train` makes it: its worker, evaluation, SFT, two steps, a checkpoint, and evaluation."""

import json
import math

import training
from benchmarks.gpu.results import Reporter, Result, judged
from benchmarks.gpu.setup import Setup
from training.store.home import open_run

TASKS = 24
SHORT = {
    "train.steps": 2,
    "train.tasks_per_step": 2,
    "train.group_size": 4,
    "sft.teacher": "oracle",
    "sft.episodes": 4,
    "eval.episodes": 4,
    "check.search": "off",
}


def train(setup: Setup, report: Reporter) -> None:
    table = setup.scratch / "parity.jsonl"
    rows = [{"prompt": f"Is {number} odd?", "label": "yes" if number % 2 else "no"} for number in range(TASKS)]
    table.write_text("\n".join(map(json.dumps, rows)), "utf-8")
    run = training.wait(training.train(setup.spec(SHORT | {"env.source": str(table)})).id)
    store = open_run(run.id)
    print(store.log_path.read_text("utf-8"))  # into the log of the checks

    losses = [step.loss for step in run.steps]
    is_right = run.status == "done" and all(loss is not None and math.isfinite(loss) for loss in losses)
    summary = f"{run.status} after {len(losses)} steps, with losses of {losses}. {run.error or ''}"
    report(Result("SFT, GRPO and evaluation", judged(is_right), summary, {"seconds": store.state().seconds}))
