"""Writes a submission's files. Nothing here loads a model or a tokenizer, runs the user's code, or makes a request."""

import shutil
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from training.exports.submission.notebook import notebook
from training.exports.submission.privacy import Redactor
from training.exports.submission.rerun import plan_rerun
from training.exports.submission.story import health_page, readme
from training.reports import pictures
from training.reports.pages import plotly_script, report_page
from training.store.run_store import RunStore

PICTURES = {"scores.png": pictures.write_scores, "reward.png": pictures.write_reward, "loss.png": pictures.write_loss}


def write_folder(store: RunStore, folder: Path, for_owner: bool = False) -> list[str]:
    """Fills an empty folder, and returns the names of the files. Only `for_owner` are the user's own among them."""
    redact = Redactor(store.spec())
    rerun = plan_rerun(store, redact, for_owner)
    texts = {
        "README.md": readme(store, rerun, redact),
        "train.ipynb": notebook(store, rerun, redact),
        "spec.toml": rerun.toml,
        "report.html": _report(store, redact),
    }
    if health := store.health():
        texts["health.md"] = health_page(health, redact)
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    for name, write in PICTURES.items():
        write(store, folder / name)
    for name, content in rerun.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, folder / name)
        else:
            (folder / name).write_bytes(content)
    return [*texts, *PICTURES, *rerun.files]


def write_zip(store: RunStore, path: Path, for_owner: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch, ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name in write_folder(store, Path(scratch), for_owner):
            archive.write(Path(scratch, name), f"submission/{name}")


def _report(store: RunStore, redact: Redactor) -> str:
    """Plotly's script is most of the page. It is nobody's secret, and a chance match in it would break it."""
    script = plotly_script().read_text("utf-8")
    return script.join(map(redact, report_page(store).split(script)))
