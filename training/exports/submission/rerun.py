"""What it takes to repeat a run on another machine: its settings, its files, and what cannot travel."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from envs.core.errors import EnvlabError
from envs.core.spec import GYMNASIUM
from envs.user_code.reference import SPELLING
from training.exports.placing import MANIFEST
from training.exports.submission.privacy import FILE_KEYS, Redactor, is_path, is_secret_argument
from training.hub.quote import is_local
from training.hub.shipping import Cargo
from training.models.hub_client import REPOSITORY_ID
from training.spec.presets import PRESETS
from training.spec.run_spec import RunSpec
from training.spec.settings import changed, flatten, overrides, settings_toml
from training.store import inputs
from training.store.run_store import RunStore

FILES_FOLDER = "files"
BLANK = "FILL IN"  # begins the value of a setting that the reader has to give
# The beginnings of the settings that belong to the author's machine or accounts, and not to what is learnt.
OWN_SETTINGS = (
    "name",
    "preset",
    "hourly_price",
    "job.",
    "vllm.",
    "trackers.",
    "publish.",
    "env.python",
    "train.backend",
    "eval.backend",
    "train.accelerate_config",
    "check.exploits",
    "check.red_team",
)
# These are written out even at their defaults, since a reader is most likely to look for them.
MAIN_SETTINGS = ("env.source", "seed", "train.steps", "train.tasks_per_step", "train.group_size", "eval.episodes")
ENDPOINT_KEYS = ("env.judge", "advisors.model", "sft.teacher")


@dataclass
class Rerun:
    toml: str = ""  # the settings, as a spec file
    files: dict[str, Path | bytes] = field(default_factory=dict)  # the user's own, by their paths in the submission
    blanks: list[str] = field(default_factory=list)  # for each setting that is left to fill in, a sentence
    notes: list[str] = field(default_factory=list)  # what else may keep it from going as the run did

    @property
    def pip_arguments(self) -> list[str]:
        """What installs the packages that the user's code declares, at the top of a server's folder or of a project."""
        arguments = []
        for top in sorted({PurePosixPath(*PurePosixPath(name).parts[:2]) for name in self.files}):
            lists = [f"{top}/requirements.txt", f"{top}/server/requirements.txt"]
            if f"{top}/pyproject.toml" in self.files:
                arguments.append(f"./{top}")
            elif listed := next((name for name in lists if name in self.files), None):
                arguments += ["-r", listed]
        return arguments


def plan_rerun(store: RunStore, redact: Redactor, with_files: bool) -> Rerun:
    """Without `with_files`, no file of the user's is read, and the settings that name one are left to fill in."""
    spec = store.spec()
    rerun = Rerun()
    settings = _settings(spec)
    if with_files:
        settings |= _add_files(rerun, store, redact)
    for key, value in settings.items():
        settings[key] = _portable(key, value, rerun)
    toml = settings_toml(settings)
    rerun.toml = redact(toml)
    if rerun.toml != toml:
        rerun.notes.append("A setting mentioned a secret or a folder of the author's machine, which is left out.")
    rerun.notes += _notes_on_services(settings)
    return rerun


def _settings(spec: RunSpec) -> dict[str, Any]:
    """The settings that are not defaults, and all that a preset sets, so that a GPU does not bring another model."""
    wanted = {*MAIN_SETTINGS, *overrides(changed(spec, {"preset": "cpu"}))}
    wanted.update(key for preset in PRESETS.values() for key in preset)
    return {key: value for key, value in flatten(spec).items() if key in wanted and not key.startswith(OWN_SETTINGS)}


def _add_files(rerun: Rerun, store: RunStore, redact: Redactor) -> dict[str, Any]:
    """Adds the user's code and tables, and returns the settings that name the copies."""
    spec = store.spec()
    cargo = Cargo(FILES_FOLDER)
    try:
        cargo.add_environment(spec)
        if spec.sft.teacher and spec.sft.teacher_is_file:
            cargo.add_path("sft.teacher", Path(spec.sft.teacher))
        digests = inputs.digests(spec)
    except (EnvlabError, OSError):
        rerun.notes.append("A file that the run read is no longer where it was, so none of its files are included.")
        return {}
    if any(digests.get(key) != digest for key, digest in store.provenance().file_digests.items()):
        rerun.notes.append(f"The code or data in `{FILES_FOLDER}/` has changed since the run that gave these results.")

    rerun.files = {name: content for name, content in cargo.files.items() if _may_travel(name, content)}
    originals = [content for content in rerun.files.values() if isinstance(content, Path)]
    for file in originals:
        _require_no_secret(file, redact)
    if not originals:  # Only the markers of projects are left.
        rerun.files = {}

    def copy_or_original(copy: str, original: str) -> str:
        path = copy.rpartition(":")[0] if SPELLING.fullmatch(copy) else copy
        return copy if any(PurePosixPath(name).is_relative_to(path) for name in rerun.files) else original

    settings = flatten(spec)
    return {
        key: list(map(copy_or_original, copy, settings[key]))
        if isinstance(copy, list)
        else copy_or_original(copy, settings[key])
        for key, copy in cargo.settings.items()
    }


def _may_travel(name: str, content: Path | bytes) -> bool:
    """A notebook's saved object does not: it loads only in the Python that saved it, and holds all that it uses.

    Nor does an earlier submission that lies inside the environment's folder.
    """
    if not isinstance(content, Path):
        return True
    is_saved_object = content.suffix == ".pkl" and content.is_relative_to(inputs.uploads_folder())
    inner_folders = content.parents[: max(0, len(PurePosixPath(name).parts) - 3)]
    return not is_saved_object and not any((folder / MANIFEST).exists() for folder in inner_folders)


def _require_no_secret(file: Path, redact: Redactor) -> None:
    content = file.read_bytes() if redact.secrets else b""
    for name, value in redact.secrets.items():
        if value.encode(errors="replace") in content:
            raise EnvlabError(f"{file} holds the value of {name}, and would be handed in. Take it out of the file.")


def _portable(key: str, value: Any, rerun: Rerun) -> Any:
    """The value, with a blank in the place of whatever only the author's machine has."""
    is_arguments = key.startswith("env.arguments")
    if isinstance(value, dict) and is_arguments:
        return {name: _portable(f"{key}.{name}", item, rerun) for name, item in value.items()}
    if isinstance(value, list) and (is_arguments or key.startswith("reward.")):
        return [_portable(key, item, rerun) for item in value]
    lack = _lack(key, value) if isinstance(value, str) else None
    if lack is None:
        return value
    was, wanted = lack
    rerun.blanks.append(f"`{key}` was {was}. Give {wanted}.")
    return f"{BLANK}: {wanted}"


def _lack(key: str, value: str) -> tuple[str, str] | None:
    """If another machine cannot use this value: what it was, and what to give instead."""
    name = Path(value).name
    if key.startswith("env.arguments."):
        if is_secret_argument(key, value):
            return "a secret", "your own"
        if _is_local_url(value):
            return "an address that only its author could reach", "a public one"
        return (f"the path of `{name}`", "the path of a copy") if is_path(value) else None
    if key == "env.source" and _is_local_url(value):
        return "a server that only its author could reach", "its Space, a public URL, or the folder of its code"
    if key in ENDPOINT_KEYS and _is_local_url(value):
        return "an endpoint that only its author could reach", "a public one"
    if key == "model.name" and is_path(value):
        return f"the folder `{name}`", "the model's id on the Hub, or the folder of a copy"
    if key == "model.adapter" and (not REPOSITORY_ID.fullmatch(value) or Path(value).is_dir()):
        return f"the adapter `{name}`", "its id on the Hub, or the folder of a copy"
    if key in FILE_KEYS and is_path(value):
        file, _, member = name.partition(":")
        if file.endswith(".pkl"):
            return f"`{member}`, defined in a notebook", f"a file that defines it, as in file.py:{member}"
        return f"`{name}`, which is not included", f"the path of a copy of {name}"
    return None


def _is_local_url(value: str) -> bool:
    try:
        return value.startswith(("http://", "https://", "ws://", "wss://")) and is_local(value)
    except ValueError:  # It only begins like a URL.
        return False


def _notes_on_services(settings: dict[str, Any]) -> list[str]:
    """Notes on the packages and endpoints that the settings name, and that envlab does not bring."""
    notes = []
    for key, value in settings.items():
        for text in value if isinstance(value, list) and key.startswith("reward.") else [value]:
            if not isinstance(text, str):
                continue
            if key in ENDPOINT_KEYS and text.startswith(("http://", "https://")):
                notes.append(f"If the endpoint in `{key}` needs a key, set the variable `ENVLAB_API_KEY`.")
            elif key in FILE_KEYS and _names_installed_code(text):
                notes.append(f"If `{text}` comes from a package of its own, add that to `PACKAGES` in the notebook.")
    return notes


def _names_installed_code(text: str) -> bool:
    reference = SPELLING.fullmatch(text)
    return text.startswith(GYMNASIUM) or bool(reference and not reference["location"].endswith(".py"))
