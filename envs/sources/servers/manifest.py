"""Reads an environment's `openenv.yaml`."""

import json
from pathlib import Path
from typing import Any

import yaml

MANIFEST = "openenv.yaml"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The folder's manifest, or an empty one if it is missing or unreadable."""
    try:
        manifest = yaml.safe_load((folder / MANIFEST).read_text("utf-8-sig"))
        # Its values may be sent to reset, and YAML has some that JSON lacks, such as dates.
        manifest = json.loads(json.dumps(manifest, default=str, skipkeys=True))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    return manifest if isinstance(manifest, dict) else {}
