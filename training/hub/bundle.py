"""Packs the bundle that a Hugging Face Job runs from: envlab itself, the run so far, and the spec's local files.

The bundle is a zip file:

    code/              envlab's packages
    requirements.txt   what they need
    runs/ID/           the run's folder
    files/N/           each local file, folder or project of code that the spec names
    changes.json       the settings that name those, with their paths inside the bundle
"""

import json
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from training.hub.distribution import own_files, requirements
from training.hub.shipping import Cargo
from training.spec.gpus import flavor_gpu
from training.spec.run_spec import RunSpec
from training.store.mirror import closed_files
from training.store.run_store import RunStore

BUNDLE = "bundle.zip"


def pack(store: RunStore, scratch: Path) -> Path:
    """Writes the run's bundle into the folder `scratch`, and returns its path."""
    spec = store.spec()
    on_gpu = flavor_gpu(spec.job.flavor or "") is not None
    needs_gpu_packages = on_gpu or spec.model.precision == "4bit"  # 4 bits need bitsandbytes on a CPU too.
    path = scratch / BUNDLE
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as bundle:
        cargo = _cargo(spec)
        for name, content in cargo.files.items():
            if isinstance(content, Path):
                bundle.write(content, name)
            else:
                bundle.writestr(name, content)
        bundle.writestr("changes.json", json.dumps(cargo.settings))
        bundle.writestr("requirements.txt", requirements(gpu=needs_gpu_packages))
        for name, file in own_files().items():
            bundle.write(file, f"code/{name}")
        for name, file in closed_files(store, scratch).items():
            bundle.write(file, f"runs/{store.id}/{name}")
    return path


def _cargo(spec: RunSpec) -> Cargo:
    """All that the spec names on this machine."""
    cargo = Cargo("files")
    cargo.add_environment(spec)
    if Path(spec.model.name).is_dir():
        cargo.add_path("model.name", Path(spec.model.name))
    if spec.sft.teacher and spec.sft.teacher_is_file:
        cargo.add_path("sft.teacher", Path(spec.sft.teacher))
    if spec.train.accelerate_config:
        cargo.add_path("train.accelerate_config", Path(spec.train.accelerate_config))
    return cargo
