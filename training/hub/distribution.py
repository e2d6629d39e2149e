"""envlab's own files and requirements, for a job or a Space. They are found in a checkout and in an install alike."""

from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

PACKAGES = Path(__file__).resolve().parents[2]
ENDINGS = (".py", ".toml", ".html", ".css", ".js", ".json", ".jsonl", ".txt")
# Kept here, and not only in the package's metadata, since a Space runs envlab without installing it.
GPU_REQUIREMENTS = ["bitsandbytes==0.50.2", "vllm==0.29.0"]


def own_files() -> dict[str, Path]:
    paths = (path for package in ("envlab", "envs", "training", "ui") for path in (PACKAGES / package).rglob("*"))
    return {path.relative_to(PACKAGES).as_posix(): path for path in sorted(paths) if path.suffix in ENDINGS}


def requirements(gpu: bool) -> str:
    if (listed := PACKAGES / "requirements.txt").exists():
        lines = listed.read_text("utf-8").splitlines()
    else:
        lines = [line for line in metadata.requires("envlab") or [] if Requirement(line).marker is None]
    if gpu:
        lines += GPU_REQUIREMENTS
    return "".join(f"{line}\n" for line in dict.fromkeys(lines))
