"""Finds the adapter that a run continues from, or that a policy plays with."""

import json
import os
from pathlib import Path

from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from training.models.hub_client import hub
from training.store.home import is_run, open_run

FILES = ("adapter_config.json", "adapter_model.safetensors")


def adapter_folder(reference: str) -> Path:
    """`RUN`, `RUN@STEP`, a folder or a Hub id."""
    run_id, _, step = reference.partition("@")
    if is_run(run_id):
        store = open_run(run_id)
        kept = store.checkpoint_steps()
        if step in map(str, kept):
            return store.checkpoint(int(step))
        if (folder := {"": store.adapter, "0": store.sft}.get(step)) and folder.exists():
            return folder
        others = f" Its checkpoints are: {', '.join(f'{store.id}@{each}' for each in kept)}." if kept else ""
        lack = f"checkpoint at step {step}" if step else "trained adapter"
        raise EnvlabError(f"The run {store.id} has no {lack}.{others}")
    if os.path.isdir(folder := Path(os.path.expanduser(reference))):  # noqa: PTH111, PTH112 - Path's raise on odd names
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise EnvlabError(f"The folder {folder} has no {missing[0]}, so it is not an adapter.")
        return folder.resolve()
    with hub(f"find the adapter `{reference}` as a run, a folder or a Hub id") as api, disable_progress_bars():
        return [Path(api.hf_hub_download(reference, name)) for name in FILES][0].parent  # noqa: RUF015


def base_of(folder: Path) -> str | None:
    try:
        return json.loads((folder / FILES[0]).read_text("utf-8")).get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError) as error:
        raise EnvlabError(f"Cannot read {folder / FILES[0]}: {error}") from error
