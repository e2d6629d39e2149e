"""Reads an environment's `openenv.yaml`, from its folder or its Space."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import yaml

from envs.sources.address import Source

MANIFEST = "openenv.yaml"


def read_manifest(source: Source) -> dict[str, Any]:
    """The manifest, or an empty one where there is none to read."""
    if source.kind == "folder":
        return folder_manifest(Path(source.name))
    if source.kind == "space":
        return _space_manifest(source.name)
    return {}


def folder_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = yaml.safe_load((folder / MANIFEST).read_text("utf-8-sig"))
        # Its values may be sent to reset, and YAML has some that JSON lacks, such as dates.
        manifest = json.loads(json.dumps(manifest, default=str, skipkeys=True))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _space_manifest(space: str) -> dict[str, Any]:
    from huggingface_hub import HfApi

    hub = HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    with tempfile.TemporaryDirectory() as folder:
        try:
            hub.hf_hub_download(space, MANIFEST, repo_type="space", local_dir=folder, etag_timeout=5)
        except Exception:  # The client raises from several families, and the file is optional.
            return {}
        return folder_manifest(Path(folder))
