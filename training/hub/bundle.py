"""Packs the bundle that a Hugging Face Job runs from: envlab itself, the run so far, and the spec's local files.

The bundle is a zip file:

    code/              envlab's packages
    requirements.txt   what they need
    runs/ID/           the run's folder
    files/N/NAME       each local file or folder that the spec names
    changes.json       the settings that name those, with their paths inside the bundle
"""

import json
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from envs.core import reward_functions
from envs.sources.address import read_source
from training.hub.distribution import own_files, requirements
from training.spec.run_spec import RunSpec
from training.store import inputs
from training.store.mirror import closed_files
from training.store.run_store import RunStore

BUNDLE = "bundle.zip"


def pack(store: RunStore, scratch: Path) -> Path:
    """Writes the run's bundle into the folder `scratch`, and returns its path."""
    spec = store.spec()
    on_gpu = not (spec.job.flavor or "").startswith("cpu")
    needs_gpu_packages = on_gpu or spec.model.precision == "4bit"  # 4 bits need bitsandbytes on a CPU too.
    path = scratch / BUNDLE
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as bundle:
        changes = _add_local_files(bundle, spec)
        bundle.writestr("changes.json", json.dumps(changes))
        bundle.writestr("requirements.txt", requirements(gpu=needs_gpu_packages))
        for name, file in own_files().items():
            bundle.write(file, f"code/{name}")
        for name, file in closed_files(store, scratch).items():
            bundle.write(file, f"runs/{store.id}/{name}")
    return path


def _add_local_files(bundle: ZipFile, spec: RunSpec) -> dict[str, Any]:
    """Adds what the spec names on this machine, and returns the settings that point to the copies."""
    bundled_paths: dict[Path, str] = {}

    def add(path: Path) -> str:
        if path not in bundled_paths:
            bundled_paths[path] = f"files/{len(bundled_paths)}/{path.name}"
            for file in inputs.visible_files(path):
                bundle.write(file, Path(bundled_paths[path], file.relative_to(path)))
        return bundled_paths[path]

    def add_function(reference: str) -> str:
        file = reward_functions.file_of(reference)
        return f"{add(file)}:{reward_functions.name_of(reference)}" if file else reference

    changes: dict[str, Any] = {key: add(path) for key, path in _local_paths(spec).items()}
    changes["reward.functions"] = [add_function(reference) for reference in spec.reward.functions]
    changes["reward.shaping"] = [add_function(reference) for reference in spec.reward.shaping]
    return changes


def _local_paths(spec: RunSpec) -> dict[str, Path]:
    """The settings whose value is a local file or folder, by key."""
    paths = {f"env.{name}": path for name, path in inputs.local_tables(spec).items()}
    if environment_path := read_source(spec.env.source).local_path:
        paths["env.source"] = environment_path
    if Path(spec.model.name).is_dir():
        paths["model.name"] = Path(spec.model.name)
    if spec.sft.teacher and spec.sft.teacher_is_file:
        paths["sft.teacher"] = Path(spec.sft.teacher)
    if spec.train.accelerate_config:
        paths["train.accelerate_config"] = Path(spec.train.accelerate_config)
    return paths
