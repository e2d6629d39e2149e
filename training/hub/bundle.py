"""What a job carries: envlab itself, the run so far, and every local file that the spec names."""

import json
import zipfile
from pathlib import Path
from typing import Any

from envs.core import reward_functions
from envs.sources.address import read_source
from training.hub.distribution import own_files, requirements
from training.store import inputs
from training.store.mirror import closed_files
from training.store.run_store import RunStore

PARCEL = "parcel.zip"


def pack(store: RunStore, scratch: Path) -> Path:
    """Paths in `changes.json` are relative to where the parcel is unpacked."""
    spec = store.spec()
    with zipfile.ZipFile(
        scratch / PARCEL, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as parcel:
        carried: dict[Path, str] = {}

        def carry(path: Path) -> str:
            if path not in carried:
                carried[path] = f"files/{len(carried)}/{path.name}"
                for file in inputs.visible_files(path):
                    parcel.write(file, Path(carried[path], file.relative_to(path)))
            return carried[path]

        def function(reference: str) -> str:
            file = reward_functions.file_of(reference)
            return f"{carry(file)}:{reward_functions.name_of(reference)}" if file else reference

        paths = {f"env.{name}": path for name, path in inputs.local_tables(spec).items()}
        named = {
            "env.source": read_source(spec.env.source).kind == "folder" and spec.env.source,
            "model.name": Path(spec.model.name).is_dir() and spec.model.name,
            "sft.teacher": spec.sft.teacher if spec.sft.teacher_is_file else None,
            "train.accelerate_config": spec.train.accelerate_config,
        }
        paths |= {key: Path(path) for key, path in named.items() if path}
        changes: dict[str, Any] = {key: carry(path) for key, path in paths.items()}
        changes |= {
            f"reward.{name}": list(map(function, getattr(spec.reward, name))) for name in ("functions", "shaping")
        }
        parcel.writestr("changes.json", json.dumps(changes))

        on_gpu = not (spec.job.flavor or "").startswith("cpu")
        parcel.writestr("requirements.txt", requirements(gpu=on_gpu or spec.model.precision == "4bit"))
        for name, file in own_files().items():
            parcel.write(file, f"code/{name}")
        for name, file in closed_files(store, scratch).items():
            parcel.write(file, f"runs/{store.id}/{name}")
    return scratch / PARCEL
