"""Gathers the local files that a spec names, for a Job or a Space."""

from pathlib import Path
from typing import Any

from envs.sources.address import read_source
from envs.user_code.files import Shipment, code_shipment
from envs.user_code.reference import Reference
from training.spec.run_spec import RunSpec
from training.store import inputs


class Cargo:
    """Files by their paths under `folder`, and the settings that name the copies."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.files: dict[str, Path | bytes] = {}
        self.settings: dict[str, Any] = {}
        self._subfolders: dict[Path | int, str] = {}

    def add_environment(self, spec: RunSpec) -> None:
        """Adds the environment's own files, its tables, and the user's functions."""
        if shipment := read_source(spec.env.source).shipment():
            self.settings["env.source"] = self._add(shipment) if shipment.project else self._put(shipment, self.folder)
        for name, path in inputs.local_tables(spec).items():
            self.add_path(f"env.{name}", path)
        self.settings |= inputs.with_functions_renamed(spec, self._add_function)

    def add_path(self, key: str, path: Path) -> None:
        self.settings[key] = self._add(Shipment.of(path))

    def _add_function(self, reference: Reference) -> str:
        shipment = code_shipment(reference)
        return self._add(shipment) if shipment else str(reference)

    def _add(self, shipment: Shipment) -> str:
        """Code of one project shares a subfolder, so that a module of it is imported once, as it is here."""
        key = shipment.project or len(self._subfolders)
        return self._put(shipment, self._subfolders.setdefault(key, f"{self.folder}/{len(self._subfolders)}"))

    def _put(self, shipment: Shipment, subfolder: str) -> str:
        self.files |= {f"{subfolder}/{name}": content for name, content in shipment.files.items()}
        return f"{subfolder}/{shipment.entry}"


def unpacked(settings: dict[str, Any], folder: str, root: Path) -> dict[str, Any]:
    """A cargo's settings on the other machine, where its `folder` lies in `root`."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(absolute, value))
        is_copy = (
            isinstance(value, str) and value.startswith(f"{folder}/") and (root / value.partition(":")[0]).exists()
        )
        return str(root / value) if is_copy else value

    return {key: absolute(value) for key, value in settings.items()}
