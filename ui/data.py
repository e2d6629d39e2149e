"""The user's own table is read at once, so that a fault shows before any run."""

from training import operations
from ui.panels import View, render
from ui.visit import Visit


def _preview(visit: Visit) -> str:
    preview = operations.preview_table(visit.spec()) if visit.is_owner else None
    return render("data.html", preview=preview, edits=visit.state.edits) if preview else ""


VIEW = View(_preview, lambda visit: (visit.subject, visit.is_owner), explains_errors=False)
