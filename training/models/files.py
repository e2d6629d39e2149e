"""Finds a model on disk or on the Hub, without loading any model library."""

import contextlib
import os
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from training.spec.run_spec import ModelSpec

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
OTHER_BUILDS = ["*/*", "consolidated*"]


def find_model(spec: ModelSpec) -> ModelSpec:
    """The spec with an absolute folder, or with the commit that the Hub id stands for."""
    folder = Path(os.path.expanduser(spec.name))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise EnvlabError(f"The folder {folder} has no config.json, so it is not a model.")
        return spec.model_copy(update={"name": str(folder.resolve())})
    try:
        config = try_to_load_from_cache(spec.name, "config.json", revision=spec.revision)
        if not isinstance(config, str):
            with disable_progress_bars():
                config = hf_hub_download(spec.name, "config.json", revision=spec.revision, etag_timeout=10)
    except HFValidationError:
        raise EnvlabError(f"The model `{spec.name}` is neither a folder nor a Hub id (owner/name).") from None
    except GatedRepoError:
        raise EnvlabError(f"The model `{spec.name}` is gated. Accept its terms, then set HF_TOKEN.") from None
    except Exception as error:
        missing = isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError)
        raise EnvlabError(
            f"Cannot find the model `{spec.name}`{' (it has no config.json)' if missing else ''}. "
            "Check the spelling and the connection to the Hub; a private model needs HF_TOKEN."
        ) from error
    return spec.model_copy(update={"revision": Path(config).parent.name})


def config_path(spec: ModelSpec) -> Path:
    spec = find_model(spec)
    folder = Path(spec.name)
    cached = None if folder.is_dir() else try_to_load_from_cache(spec.name, "config.json", revision=spec.revision)
    return Path(str(cached)) if cached else folder / "config.json"


def model_folder(spec: ModelSpec, weights: bool = True) -> Path:
    """The model's files, downloaded if they are not here yet."""
    spec = find_model(spec)
    if Path(spec.name).is_dir():
        return Path(spec.name)
    wanted = [*SMALL_FILES, *["*.safetensors"] * weights, *["*.py"] * spec.trust_remote_code]
    folder = config_path(spec).parent
    whole = (folder / "tokenizer.json").exists() and (folder / "tokenizer_config.json").exists()
    if whole and not spec.trust_remote_code and (not weights or (folder / "model.safetensors").exists()):
        return folder
    # Offline, what is in the cache may be enough; if it is not, loading says what is missing.
    with contextlib.suppress(OSError):
        snapshot_download(spec.name, revision=spec.revision, allow_patterns=wanted, ignore_patterns=OTHER_BUILDS)
    return folder
