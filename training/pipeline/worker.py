"""The worker: a detached process that takes one run through its phases, and reports only through the run's folder."""

import logging
import signal
from contextlib import ExitStack
from pathlib import Path

from envs.core.errors import EnvlabError
from training.evaluation.stored import final_report
from training.hub.relay import relay
from training.models import memory
from training.pipeline import phases
from training.pipeline.check_phase import check_environment
from training.pipeline.exported_policy import ExportedModel
from training.pipeline.failures import ending_for
from training.pipeline.machine_queue import exclusive_use_of_machine
from training.pipeline.publishing import publish
from training.pipeline.run_context import RunContext
from training.pipeline.vllm_trial import require_server_if_used, settle_backend
from training.pipeline.worker_log import logging_to_stdout
from training.spec.gpus import why_gpu_is_unused
from training.store import storage
from training.store.monitor import Monitor
from training.store.records import Progress
from training.store.run_store import RunStore

logger = logging.getLogger(__name__)


def run_phases(run: RunContext) -> None:
    """Does all that is left of a run. Each `run.phase` is skipped if it was finished before a resume."""
    require_server_if_used(run)
    with run.monitor.phase("check"):  # Never skipped: the environment may have changed meanwhile.
        check_environment(run)
    if run.loads_model:
        settle_backend(run)
        run.phase("baseline", phases.evaluate_baselines)

    if run.policy is not None:  # The run only evaluates.
        run.phase("after", phases.on_eval_backend(phases.evaluate_named_policy))
        return

    run.phase("before", phases.on_eval_backend(phases.evaluate_before_training))
    if run.spec.sft.teacher:
        run.phase("teacher", phases.collect_teacher_episodes)
        run.phase("sft", phases.train_with_sft)
    if run.spec.train.leave_out != "none":
        run.phase("screen", phases.screen_training_tasks)
    run.phase("train", phases.train_with_grpo)
    run.phase("after", phases.on_eval_backend(phases.evaluate_after_training))


@logging_to_stdout()
def main(folder: str) -> None:
    """Runs the run in `folder`, here or in a Hugging Face Job, and records how it ended."""
    memory.keep_freed()
    store = RunStore(Path(folder))
    monitor = Monitor(store)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: store.request_stop())
    try:
        store.reserve_space()
        if store.spec().job.flavor:
            relay(store, monitor)
        else:
            _run_here(store, monitor)
    except Exception as error:
        ending = ending_for(error, store)
        store.update(status=ending.status, error=ending.error)
    else:
        store.free_space()
        _publish_if_asked(store, monitor)
        _write_into_card_if_exported(store)
        store.update(status="done", progress=Progress(phase="done"))
    storage.back_up(store)


def _publish_if_asked(store: RunStore, monitor: Monitor) -> None:
    """A failed upload leaves the run done, with an error that says how to repeat it."""
    settings = store.spec().publish
    if settings.repo is None:
        return
    monitor.note(f"Publishing to {settings.repo}.")
    try:
        publish(store.id, settings.repo, settings.public)
    except EnvlabError as error:
        again = f"envlab publish {store.id} --repo {settings.repo}"
        store.update(error=f"The run is done, but was not published. {error} To try again: {again}")


def _write_into_card_if_exported(store: RunStore) -> None:
    exported = ExportedModel.read(store.state().policy or "")
    if exported is None:
        return
    try:
        exported.write_into_card(store)
    except EnvlabError as error:
        store.update(error=f"The evaluation is done, but is not in the model's card. {error}")


def _run_here(store: RunStore, monitor: Monitor) -> None:
    with ExitStack() as resources:
        run = RunContext(store, monitor, resources)
        if run.loads_model:
            if reason := why_gpu_is_unused():
                logger.warning(reason)
            resources.enter_context(exclusive_use_of_machine(store, monitor))
        store.update(status="running")
        run_phases(run)
    report = final_report(store)
    store.save_report(report)
    logger.info(report.sentence)
