"""A run as closed files, which can be copied anywhere while it goes on."""

from pathlib import Path

from training.store.run_store import COMPLETE, RunStore


def closed_files(store: RunStore, scratch: Path) -> dict[str, Path]:
    """By their names in the run's folder, in an order that is safe to copy in. Of checkpoints, only the last."""
    store.copy_database(scratch / "run.db")
    folders = [store.start, store.sft, *map(store.checkpoint, store.checkpoint_steps()[-1:]), store.adapter]
    paths = [path for folder in folders for path in sorted(folder.rglob("*"), key=lambda path: path.name == COMPLETE)]
    paths += [store.folder / "eval_report.json", store.log_path, store.folder / "spec.json"]
    files = {path.relative_to(store.folder).as_posix(): path for path in paths if path.is_file()}
    return files | {"run.db": scratch / "run.db"}


def is_final(name: str) -> bool:
    """Whether a file never changes once it is written: those of adapters and checkpoints."""
    return "/" in name
