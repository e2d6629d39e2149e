"""Puts exported files in place, whole, and without writing over what the user has changed in a folder."""

import errno
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from envs.core.errors import EnvlabError
from training.store.inputs import file_digest
from training.store.run_folder import write_atomically

MANIFEST = ".envlab-export.json"  # the digests of what was written into a folder, by which edits are recognised
MAX_NAMED_FILES = 5


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A hidden scratch folder on the same disk as `folder`, which need not exist yet."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".envlab-draft-", dir=nearest) as draft:
            yield Path(draft)
    except OSError as error:
        raise EnvlabError(f"Cannot write to {folder}: {error.strerror}.") from error


def move(targets: dict[Path, Path]) -> None:
    """Renames each file to its target, once it is clear that all have room."""
    for target in targets.values():
        if target.is_dir():
            raise OSError(errno.EISDIR, f"{target.name} is a folder")
    for target in targets.values():
        target.parent.mkdir(parents=True, exist_ok=True)
    for source, target in targets.items():
        source.replace(target)


def replace_contents(folder: Path, draft: Path, names: list[str]) -> None:
    """Moves the named files from `draft` into `folder`, and removes what is left of an earlier export there.

    Raises, and changes nothing, if that would lose a file that the user has written or edited.
    """
    earlier = _read_manifest(folder)
    digests = {name: _digest(draft / name) for name in names}
    _refuse(folder, [name for name in names if _digest(folder / name) not in (None, earlier.get(name), digests[name])])
    (draft / MANIFEST).write_text(json.dumps(digests, indent=1), "utf-8")
    move({draft / name: folder / name for name in [*names, MANIFEST]})
    for name in earlier.keys() - digests.keys():
        path = folder / name
        if path.resolve().is_relative_to(folder.resolve()) and _digest(path) == earlier[name]:
            path.unlink()
            with suppress(OSError):  # It stops at the first folder that is not empty.
                os.removedirs(path.parent)


def require_no_own_files(folder: Path, names: list[str]) -> None:
    """Raises if the folder holds one of these files, and no export wrote it so."""
    earlier = _read_manifest(folder)
    _refuse(folder, [name for name in names if _digest(folder / name) not in (None, earlier.get(name))])


def rewrite(folder: Path, name: str, text: str) -> None:
    """Changes a file of an export. If the user has edited it, it goes on counting as theirs."""
    digests = _read_manifest(folder)
    is_unedited = _digest(folder / name) == digests.get(name)
    write_atomically(folder / name, text)
    if is_unedited:
        write_atomically(folder / MANIFEST, json.dumps(digests | {name: _digest(folder / name)}, indent=1))


def _refuse(folder: Path, at_stake: list[str]) -> None:
    if at_stake:
        more = len(at_stake) - MAX_NAMED_FILES
        listed = ", ".join(at_stake[:MAX_NAMED_FILES]) + (f" and {more} more" if more > 0 else "")
        raise EnvlabError(
            f"Nothing was written, since that would replace your own version of {listed} in {folder}. "
            "Move or delete yours, or give another folder with `--out`."
        )


def _read_manifest(folder: Path) -> dict[str, str]:
    """Without a readable manifest, every file of the folder counts as the user's."""
    with suppress(OSError, ValueError, AttributeError):
        entries = json.loads((folder / MANIFEST).read_bytes()).items()
        return {name: digest for name, digest in entries if isinstance(digest, str)}
    return {}


def _digest(path: Path) -> str | None:
    return file_digest(path) if path.is_file() else None
