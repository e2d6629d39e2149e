"""Tries vLLM before anything long depends on it. If `auto` chose it and it fails, the run goes on without it."""

import logging

from envs.core.errors import EnvlabError
from envs.core.secrets import redact
from training.models import memory
from training.models.backend import hide_vllm, requires_vllm, uses_vllm, with_backend
from training.pipeline.child_training import ChildCrashed, in_child_process
from training.pipeline.run_context import RunContext
from training.sampling.vllm_server import require_server

logger = logging.getLogger(__name__)


def require_server_if_used(run: RunContext) -> None:
    """The preflight has not asked it if this is a Job or a resume, and a queued run may have waited for hours."""
    spec = run.spec
    is_for_training = run.policy is None and not run.is_finished("train")
    if spec.vllm.server_url and (is_for_training or run.evaluates_with_vllm):
        require_server(spec)


def settle_backend(run: RunContext) -> None:
    """Leaves the run with a spec whose backend works, or raises. A resume does this again, on what it then has."""
    if run.policy is None and not run.is_finished("train") and uses_vllm(run.spec):
        if not requires_vllm(run.spec) and (shortage := memory.vllm_shortage(run.spec)):
            logger.info(f"Training samples with transformers, since vLLM has no room. {shortage}")
            _store_fallback(run)
        elif _needs_trial(run):
            with run.monitor.phase("vllm"):
                _try_in_child_process(run)
            if uses_vllm(run.spec) and run.spec.eval.backend == "auto" and not run.is_finished("before"):
                _store_vllm_for_evaluation(run)
    if not uses_vllm(run.spec):
        hide_vllm()


def _needs_trial(run: RunContext) -> bool:
    if run.evaluates_with_vllm and not run.is_finished("before"):
        return False  # That evaluation begins with the same trial.
    # The trial has one GPU, which may not hold a model that is meant to be split.
    return run.spec.train.options.get("vllm_tensor_parallel_size", 1) == 1


def _try_in_child_process(run: RunContext) -> None:
    try:
        in_child_process(run, try_sync)
    except ChildCrashed:
        _fail_or_fall_back(run, "vLLM's process crashed in its trial.")
        run.connect()
    run.spec = run.store.spec()


def try_sync(run: RunContext) -> None:
    """The child's part: starts what training will start, and checks a sync."""
    from training.pipeline.vllm_replica import load_checked_replica
    from training.sampling.vllm_client import VllmError

    run.monitor.note(f"Loading {run.spec.model.name} and vLLM. The first time, the model is downloaded.")
    try:
        load_checked_replica(run.spec, run.store.first_adapter())
    except VllmError as error:
        _fail_or_fall_back(run, str(error))
    except Exception as error:
        if requires_vllm(run.spec) or not memory.is_out_of_memory(error):
            raise
        logger.error("The trial ran out of memory.", exc_info=error)
        _fail_or_fall_back(run, "The trial of vLLM ran out of memory.")


def _fail_or_fall_back(run: RunContext, reason: str) -> None:
    if requires_vllm(run.spec):
        raise EnvlabError(f"{reason} See worker.log. {_way_out(run)}")
    caution = f"Training went on with transformers, and not with vLLM. {reason}"
    logger.warning(caution)
    run.store.update(cautions=[*run.store.state().cautions, redact(caution)])
    _store_fallback(run)


def _way_out(run: RunContext) -> str:
    if run.spec.vllm.server_url:
        return "To train without vLLM, resume with `vllm.server_url` unset and `train.backend` set to transformers."
    return "To train without vLLM, resume with `train.backend` set to transformers."


def _store_vllm_for_evaluation(run: RunContext) -> None:
    """Under vLLM a model may learn a spelling of a choice that envlab's sampler does not offer, and fail there."""
    run.spec = run.spec.model_copy(update={"eval": run.spec.eval.model_copy(update={"backend": "vllm"})})
    run.store.save_spec(run.spec, run.store.provenance())


def _store_fallback(run: RunContext) -> None:
    """Every process of the run reads the backend from the stored spec."""
    run.spec = with_backend(run.spec, "transformers")
    run.store.save_spec(run.spec, run.store.provenance())
