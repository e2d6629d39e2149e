"""What can be said of an export without writing it."""

import shlex

from training.exports import script
from training.exports.files import FILES, FORMATS
from training.exports.model import lack_of_model
from training.store.home import open_run


def export_files() -> dict[str, list[str]]:
    """The names of the files that each kind of export writes."""
    return {kind: list(files) for kind, files in FORMATS.items()}


def available_exports(run_id: str) -> list[str]:
    """The names of the files that the run can give now, and that would not be empty. `export_file` writes each."""
    store = open_run(run_id)
    return [name for name, file in FILES.items() if file.lack(store) is None]


def export_descriptions() -> dict[str, str]:
    """One line on each file that a run may give, by its name."""
    return {name: file.description for name, file in FILES.items()}


def model_command(run_id: str) -> str | None:
    """The command that exports the run's merged model, or None if it has none."""
    store = open_run(run_id)
    return None if lack_of_model(store) else shlex.join(["envlab", "export", store.id, "--as", "model"])


def script_warning(run_id: str) -> str | None:
    """A warning if the exported TRL script needs envlab, and if TRL cannot call tools with its model then."""
    return script.warning(open_run(run_id))
