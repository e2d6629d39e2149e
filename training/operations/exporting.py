"""What can be said of an export without writing it."""

from training.reports.export import FORMATS
from training.reports.script import tool_calling_warning
from training.store.home import open_run


def export_files() -> dict[str, list[str]]:
    """The names of the files that each kind of export writes."""
    return {kind: list(files) for kind, files in FORMATS.items()}


def script_warning(run_id: str) -> str | None:
    """A warning if the run's model cannot call tools, which the exported TRL script needs."""
    return tool_calling_warning(open_run(run_id).spec())
