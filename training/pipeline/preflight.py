"""Validates and completes a spec before a run is created. It takes seconds, and loads no model."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from envs.core.chat import Endpoint
from envs.core.errors import Asleep, Busy, EnvlabError, Full
from envs.sources.address import read_source
from envs.sources.connect import connect, user_process
from envs.sources.hooks import load_functions
from envs.tables.task_rows import with_task_rows
from envs.user_code.launch import interpreter
from training.hub.publish import require_publishable
from training.hub.quote import confirmed
from training.hub.trackio_space import require_private_unless_asked
from training.models import memory
from training.models.adapters import adapter_folder, base_of
from training.models.backend import eval_backend, uses_vllm
from training.models.files import find_model
from training.pipeline import teacher
from training.pipeline.policies import PolicyName, may_have_oracle
from training.pipeline.processes import read_config
from training.sampling.vllm_server import require_server
from training.spec.presets import installed
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, overrides
from training.store import inputs


def for_training(spec: RunSpec) -> RunSpec:
    """Returns the spec that a training run stores, or raises `EnvlabError`."""
    spec = _with_environment_resolved(spec)
    _require_oracle_if_used(spec)
    _require_sampled_tries(spec)
    spec = changed(spec, _base_model_setting(spec) | _teacher_setting(spec) | _accelerate_setting(spec))
    spec = spec.model_copy(update={"model": find_model(spec.model)})
    if spec.vllm.server_url and not spec.job.flavor:  # A job asks the server itself, from where it runs.
        require_server(spec)
    _require_packages(spec)
    require_private_unless_asked(spec.trackers)
    if spec.publish.repo:
        require_publishable(spec.publish.repo)
    if not spec.job.flavor:  # A job's hardware is judged when its price is quoted.
        memory.require_room(spec)
        if spec.eval.backend == "vllm":
            _require_room_to_evaluate(spec)
    return spec


def for_job(spec: RunSpec) -> RunSpec:
    """Returns the spec with the job's price, or raises `EnvlabError`. It is called before each job of a run."""
    path = spec.train.accelerate_config
    return confirmed(spec, read_config(path) if path else {})


def for_evaluation(spec: RunSpec, policy: str) -> RunSpec:
    """Returns the spec that an evaluation stores, or raises `EnvlabError`. An evaluation never runs as a job."""
    spec = changed(_with_environment_resolved(spec), {"job.flavor": None, "publish.repo": None})
    name = PolicyName(policy)
    if name.is_local_model or name.is_endpoint or name.exported:
        _require_sampled_tries(spec)
    if name.is_local_model:
        if spec.eval.backend == "vllm":
            if spec.vllm.server_url:
                require_server(spec)
            _require_package("vllm", extra="gpu")
        _require_room_to_evaluate(spec)
    return spec


def _require_room_to_evaluate(spec: RunSpec) -> None:
    server_url = spec.vllm.server_url if spec.eval.backend == "vllm" else None
    without_training = {"train.batch_tokens": 1, "train.backend": eval_backend(spec), "vllm.server_url": server_url}
    memory.require_room(changed(spec, without_training))


def _with_environment_resolved(spec: RunSpec) -> RunSpec:
    """Checks that the environment can be opened, and makes every path absolute, for a resume from any folder."""
    changes: dict[str, Any] = {"env.source": read_source(spec.env.source).name}
    for name, path in inputs.local_tables(spec).items():
        changes[f"env.{name}"] = str(path)
    _require_environment(spec)
    changes |= inputs.with_functions_renamed(spec, str)
    if spec.advisors.model and spec.advisors.model != "base":
        Endpoint(spec.advisors.model)  # Raises if the URL is not usable.
    if spec.env.python:
        changes["env.python"] = interpreter(spec.env.python)
    return changed(spec, changes)


def _require_environment(spec: RunSpec) -> None:
    env = spec.env
    source = read_source(env.source)
    source.check_files()
    if not (source.needs_trial_connection(env) or env.arguments or env.action_names):
        with_task_rows(env)  # Raises if a table of tasks cannot be read.
        with closing(user_process(source, env)) as process:
            load_functions(process, spec)
    else:
        impatient = changed(spec, {"env.patience": 0, "env.capacity": 1})
        with suppress(Asleep, Busy, Full):  # The worker will wait for a server that is only busy or waking.
            connect(impatient, "a run that is starting", wait=0).close()


def _require_oracle_if_used(spec: RunSpec) -> None:
    if may_have_oracle(spec):
        return
    if spec.train.credit == "step" and spec.train.lead_in == "oracle":
        raise EnvlabError("`train.lead_in` cannot be oracle: this environment has none. Set `env.solver`.")
    if spec.sft.teacher == "oracle":
        raise EnvlabError("`sft.teacher` cannot be oracle: this environment has none. Set `env.solver`.")


def _require_sampled_tries(spec: RunSpec) -> None:
    if spec.eval.tries > 1 and not spec.eval.temperature:
        raise EnvlabError(
            f"A model that plays greedily would repeat itself in all {spec.eval.tries} of `eval.tries`, which gives no "
            "pass@k. Set `eval.temperature` above 0, such as to 1."
        )


def _base_model_setting(spec: RunSpec) -> dict[str, Any]:
    """Sets the model to the base of `model.adapter`, unless the user has named one. A run is named by its id."""
    if not spec.model.adapter:
        return {}
    settings = {"model.adapter": PolicyName(spec.model.adapter).lasting}
    base = base_of(adapter_folder(spec.model.adapter))
    if base and "model.name" not in overrides(spec):
        settings["model.name"] = base
    return settings


def _teacher_setting(spec: RunSpec) -> dict[str, Any]:
    """Checks the teacher. If it is a file of episodes, sets its absolute path."""
    name = spec.sft.teacher
    if name is None or name == "oracle":
        return {}
    if not spec.sft.teacher_is_file:
        Endpoint(name)  # Raises if the URL is not usable.
        return {}
    path = teacher.demonstrations_path(spec.env.source) if name == "play" else Path(name).expanduser().resolve()
    teacher.successes(teacher.read_episodes(path), spec)  # Raises if there are none.
    return {"sft.teacher": str(path)}


def _accelerate_setting(spec: RunSpec) -> dict[str, Any]:
    """Checks Accelerate's config, and sets its absolute path."""
    if not spec.train.accelerate_config:
        return {}
    path = str(Path(spec.train.accelerate_config).expanduser().resolve())
    count = read_config(path)["num_processes"]
    if spec.train.tasks_per_step % count:
        raise EnvlabError(f"Groups stay whole, so `train.tasks_per_step` must be a multiple of the {count} processes.")
    return {"train.accelerate_config": path}


def _require_packages(spec: RunSpec) -> None:
    """A job installs what its GPU needs by itself, but its trackers are fed from this machine."""
    if not spec.job.flavor:
        if uses_vllm(spec) or spec.eval.backend == "vllm":
            _require_package("vllm", extra="gpu")
        if spec.model.precision == "4bit":
            _require_package("bitsandbytes", extra="gpu")
    for tracker in spec.trackers.log_to:
        _require_package(tracker, extra="trackers")


def _require_package(package: str, extra: str) -> None:
    if not installed(package):
        raise EnvlabError(f"This run needs {package}. Install it with: pip install '.[{extra}]'")
