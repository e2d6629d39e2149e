"""Finds the adapter that a run continues from, or that a policy plays with."""

import json
import os
from pathlib import Path

from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from training.models.hub_client import hub
from training.store.home import is_run, open_run
from training.store.run_store import RunStore

CONFIG_FILE = "adapter_config.json"
FILES = (CONFIG_FILE, "adapter_model.safetensors")


def adapter_folder(reference: str) -> Path:
    """Returns the folder of the adapter that is named as `RUN`, `RUN@STEP`, a folder or a Hub id."""
    run_id, _, step = reference.partition("@")
    if is_run(run_id):
        return _run_adapter(open_run(run_id), step)
    # The methods of Path raise on odd names, such as an unknown user's home.
    folder = Path(os.path.expanduser(reference))  # noqa: PTH111
    if os.path.isdir(folder):  # noqa: PTH112
        for name in FILES:
            if not (folder / name).is_file():
                raise EnvlabError(f"The folder {folder} has no {name}, so it is not an adapter.")
        return folder.resolve()
    with hub(f"find the adapter `{reference}` as a run, a folder or a Hub id") as api, disable_progress_bars():
        downloaded = [Path(api.hf_hub_download(reference, name)) for name in FILES]
    return downloaded[0].parent


def _run_adapter(store: RunStore, step: str) -> Path:
    """With no `step`, returns the trained adapter. Step 0 is the one after SFT, and any other is a checkpoint."""
    kept_steps = store.checkpoint_steps()
    if step in map(str, kept_steps):
        return store.checkpoint(int(step))
    if not step and store.adapter.exists():
        return store.adapter
    if step == "0" and store.sft.exists():
        return store.sft

    missing = f"checkpoint at step {step}" if step else "trained adapter"
    message = f"The run {store.id} has no {missing}."
    if kept_steps:
        checkpoints = ", ".join(f"{store.id}@{kept}" for kept in kept_steps)
        message += f" Its checkpoints are: {checkpoints}."
    raise EnvlabError(message)


def base_of(folder: Path) -> str | None:
    """Returns the name of the base model that an adapter was trained on, if its config gives one."""
    path = folder / CONFIG_FILE
    try:
        return json.loads(path.read_text("utf-8")).get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError) as error:
        raise EnvlabError(f"Cannot read {path}: {error}") from error
