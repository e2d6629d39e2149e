"""Studies whose conductor works in the test's process."""

import os

from envs.core.seeds import derive
from tests.policies import Rule
from tests.servers.quiz import best_action, wrong_action
from training import operations
from training.pipeline import check_phase, phases
from training.pipeline.policies import PolicyName
from training.pipeline.studies import conductor, control
from training.store.records import Step
from training.store.study_store import open_study

UNTRAINED_SHARE = 0.2
SMALL = {"train.credit": "episode", "train.steps": 2, "eval.episodes": 12, "check.search": "off"}


def conduct_here(monkeypatch):
    """From now on a study waits for `finish`, which stands in for its conductor's process."""
    monkeypatch.setattr(control, "spawn", lambda store: os.getpid())
    monkeypatch.setattr(check_phase, "examine", _examining_once())


def _examining_once():
    """The check is most of a scripted run's time, and finds the same for each run on one server."""
    examine = check_phase.examine
    known = {}

    def examine_once(environment, *arguments, **options):
        source = environment.spec.env.source
        if source not in known:
            *_, known[source] = examine(environment, *arguments, **options)
        return [known[source]]

    return examine_once


def finish(study):
    conductor.main(str(open_study(study.id).folder))
    return operations.get_study(study.id)


def script_training(monkeypatch, before_training=lambda run: None):
    """Replaces the model with a quiz player. Once trained, it knows the share of tasks that is its learning rate."""

    def player(spec, is_trained):
        share = spec.train.learning_rate if is_trained else UNTRAINED_SHARE
        luck = spec.seed if is_trained else "untrained"
        return Rule(
            lambda seen: (best_action if derive(luck, seen["shelf"]) % 100 < 100 * share else wrong_action)(seen)
        )

    def train(run):
        before_training(run)
        run.monitor.poll()
        for step in range(1, run.spec.train.steps + 1):
            run.store.log([], Step(step=step, reward=run.spec.train.learning_rate * step + run.spec.seed))
        run.store.adapter.mkdir()
        (run.store.adapter / "adapter_config.json").write_text("{}")

    def evaluate(phase, is_trained):
        return lambda run: phases._evaluate(run, player(run.spec, is_trained), phase, phase)

    monkeypatch.setattr(phases, "evaluate_baselines", lambda run: None)
    monkeypatch.setattr(phases, "evaluate_before_training", evaluate("before", is_trained=False))
    monkeypatch.setattr(phases, "train_with_grpo", train)
    monkeypatch.setattr(phases, "evaluate_after_training", evaluate("after", is_trained=True))
    monkeypatch.setattr(phases, "make_policy", lambda name, _, spec, *__: player(spec, bool(PolicyName(name).run)))
