"""envlab's own files and requirements, for a job or a Space. They are found in a checkout and in an install alike."""

from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

PACKAGES = Path(__file__).resolve().parents[2]  # the folder that holds them
PACKAGE_NAMES = ("envlab", "envs", "training", "ui")
ENDINGS = (".py", ".toml", ".html", ".css", ".js", ".json", ".jsonl", ".jinja", ".txt")
# Kept here, and not only in the package's metadata, since a Space runs envlab without installing it.
BITSANDBYTES = "bitsandbytes==0.50.2"
GPU_REQUIREMENTS = [BITSANDBYTES, "vllm==0.29.0"]


def own_files() -> dict[str, Path]:
    """The source and data files of envlab's packages, by their path from `PACKAGES`."""
    paths = (path for package in PACKAGE_NAMES for path in (PACKAGES / package).rglob("*"))
    return {path.relative_to(PACKAGES).as_posix(): path for path in sorted(paths) if path.suffix in ENDINGS}


def requirements(gpu: bool) -> str:
    """The text of a `requirements.txt` for envlab, with or without what a GPU needs."""
    file = PACKAGES / "requirements.txt"
    if file.exists():
        lines = file.read_text("utf-8").splitlines()
    else:
        # An install has only its metadata, in which a marker is the sign of an optional extra.
        lines = [line for line in metadata.requires("envlab") or [] if Requirement(line).marker is None]
    if gpu:
        lines += GPU_REQUIREMENTS
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))
