"""The notebook that repeats a run in Colab.

Colab opens a notebook without the folder around it, and envlab is on no package index. So one cell holds an archive of
envlab's wheel and the user's files. The wheel is installed into a virtual environment: over Colab's own packages,
envlab's torch would leave a torchvision that no longer imports, and a NumPy that needs a restart.
"""

import base64
import io
import json
import re
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from envs import bundled
from envs.core.spec import EnvSpec
from training.exports.submission.markdown import TEMPLATES, templates
from training.exports.submission.privacy import Redactor
from training.exports.submission.rerun import BLANK, FILES_FOLDER, Rerun
from training.hub.distribution import BITSANDBYTES
from training.hub.wheel import build_wheel
from training.store.run_store import RunStore

CELL_HEADER = re.compile(r"^# %% (markdown|code) (\w+)\n", re.MULTILINE)  # its type and its id
MAX_PACKED_BYTES = 5 * 2**20  # of the user's files. A browser struggles with a much longer cell.
METADATA = {
    "accelerator": "GPU",
    "colab": {"provenance": []},
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}


def notebook(store: RunStore, rerun: Rerun, redact: Redactor) -> str:
    """The text of the `.ipynb` file."""
    spec = store.spec()
    wheel = build_wheel()
    packed = rerun.files if _fits_inside(rerun) else {}
    is_bundled = spec.env.source in bundled.NAMES
    context = {
        "spec": spec,
        "report": store.report(),
        "rerun": rerun,
        "blank": BLANK,
        "folder_to_upload": FILES_FOLDER if rerun.files and not packed else None,
        "wheel": wheel.name,
        "archive": _archive({wheel.name: wheel.content, **packed}),
        "packages": rerun.pip_arguments + ([BITSANDBYTES] if spec.model.precision == "4bit" else []),
        "needs_sandbox": is_bundled and bundled.load(EnvSpec(source=spec.env.source)).runs_code,
    }
    # The template is cut into cells before it is filled in, so that no text of the user's can begin a cell.
    _, *pieces = CELL_HEADER.split((TEMPLATES / "train.ipynb.jinja").read_text("utf-8"))
    environment = templates(redact)
    cells = [
        _cell(kind, name, environment.from_string(source).render(context))
        for kind, name, source in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    ]
    document = {"cells": cells, "metadata": METADATA, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _fits_inside(rerun: Rerun) -> bool:
    """Whether the user's files are small enough to travel inside the notebook."""
    sizes = (content.stat().st_size if isinstance(content, Path) else len(content) for content in rerun.files.values())
    return sum(sizes) <= MAX_PACKED_BYTES


def _cell(kind: str, name: str, source: str) -> dict[str, Any]:
    # Colab folds the code of a cell that has a title and is viewed as a form.
    metadata = {"cellView": "form", "jupyter": {"source_hidden": True}} if source.startswith("# @title") else {}
    cell = {"cell_type": kind, "id": name, "metadata": metadata, "source": source.strip().splitlines(keepends=True)}
    return cell | {"execution_count": None, "outputs": []} if kind == "code" else cell


def _archive(files: dict[str, Path | bytes]) -> str:
    """The files as a zip file, in base64."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content.read_bytes() if isinstance(content, Path) else content)
    return base64.b64encode(buffer.getvalue()).decode()
