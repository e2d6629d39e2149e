"""All that can be found wrong with a spec in seconds, before a run is made or a model loaded."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from envs.core import reward_functions
from envs.core.chat import Endpoint
from envs.core.errors import Asleep, Busy, EnvlabError, Full
from envs.sources.address import read_source
from envs.sources.connect import connect
from envs.sources.folder import find_app, interpreter
from envs.tables.task_rows import with_task_rows
from training.models import memory
from training.models.adapters import adapter_folder, base_of
from training.models.files import find_model
from training.pipeline import teacher
from training.pipeline.processes import read_config
from training.spec.presets import installed
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, overrides
from training.store import inputs


def with_environment(spec: RunSpec) -> RunSpec:
    """The spec with every path absolute, so that a resume may come from any folder."""
    source, env = read_source(spec.env.source), spec.env
    changes: dict[str, Any] = {f"env.{name}": str(path) for name, path in inputs.local_tables(spec).items()}
    for name in ("functions", "shaping"):
        references = getattr(spec.reward, name)
        changes[f"reward.{name}"] = list(map(_absolute_function, references))
    if source.kind == "folder" and not (env.data or env.judge):
        find_app(Path(source.name))
        with_task_rows(env)
    elif source.kind != "bundled" or env.data or env.tasks or env.eval_tasks or env.judge:
        # A server that is only busy or waking is the worker's to wait for.
        with suppress(Asleep, Busy, Full):
            connect(changed(spec, {"env.patience": 0, "env.capacity": 1}), "a run that is starting", wait=0).close()
    if spec.advisors.model not in (None, "base"):
        Endpoint(spec.advisors.model or "")
    return changed(spec, changes | {"env.source": source.name, "env.python": env.python and interpreter(env.python)})


def _absolute_function(reference: str) -> str:
    reward_functions.load(reference)
    path = reward_functions.file_of(reference)
    return f"{path}:{reward_functions.name_of(reference)}" if path else reference


def for_training(spec: RunSpec) -> RunSpec:
    spec = with_environment(spec)
    uses_oracle = {"train.lead_in": spec.train.credit == "step" and spec.train.lead_in, "sft.teacher": spec.sft.teacher}
    for key, value in uses_oracle.items():
        if value == "oracle" and read_source(spec.env.source).kind != "bundled":
            raise EnvlabError(f"`{key}` cannot be oracle: only a bundled environment has one.")
    spec = changed(spec, {**_base_of_adapter(spec), **_teacher(spec), **_processes(spec)})
    spec = spec.model_copy(update={"model": find_model(spec.model)})
    _require_machine(spec)
    return spec


def _base_of_adapter(spec: RunSpec) -> dict[str, Any]:
    """An adapter brings its base, unless the user has named one."""
    base = spec.model.adapter and base_of(adapter_folder(spec.model.adapter))
    return {"model.name": base} if base and "model.name" not in overrides(spec) else {}


def _teacher(spec: RunSpec) -> dict[str, Any]:
    if (name := spec.sft.teacher) in (None, "oracle"):
        return {}
    if not spec.sft.teacher_is_file:
        Endpoint(name or "")
        return {}
    path = teacher.demonstrations(spec.env.source) if name == "play" else Path(name or "").expanduser().resolve()
    teacher.successes(teacher.read_episodes(path), spec)
    return {"sft.teacher": str(path)}


def _processes(spec: RunSpec) -> dict[str, Any]:
    if not spec.train.accelerate_config:
        return {}
    path = str(Path(spec.train.accelerate_config).expanduser().resolve())
    if spec.train.tasks_per_step % (count := int(read_config(path)["num_processes"])):
        raise EnvlabError(f"Groups stay whole, so `train.tasks_per_step` must be a multiple of the {count} processes.")
    return {"train.accelerate_config": path}


def _require_machine(spec: RunSpec) -> None:
    """A job's hardware is judged with its price."""
    is_here = not spec.job.flavor
    needs = {"vllm": is_here and memory.uses_vllm(spec), "bitsandbytes": is_here and spec.model.precision == "4bit"}
    for package, needed in (needs | dict.fromkeys(spec.trackers.log_to, True)).items():
        if needed and not installed(package):
            extra = "gpu" if package in needs else "trackers"
            raise EnvlabError(f"This run needs {package}. Install it with: pip install '.[{extra}]'")
    if is_here:
        memory.require_room(spec)
