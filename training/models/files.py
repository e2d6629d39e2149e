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
OTHER_BUILDS = ["*/*", "consolidated*"]  # the same weights for other runtimes, such as ONNX
HUB_TIMEOUT_SECONDS = 10


def find_model(spec: ModelSpec) -> ModelSpec:
    """Checks that the model exists, and returns the spec pinned to an absolute folder or to a commit on the Hub."""
    folder = Path(os.path.expanduser(spec.name))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise EnvlabError(f"The folder {folder} has no config.json, so it is not a model.")
        return spec.model_copy(update={"name": str(folder.resolve())})
    try:
        config = try_to_load_from_cache(spec.name, "config.json", revision=spec.revision)
        if not isinstance(config, str):
            with disable_progress_bars():
                config = hf_hub_download(
                    spec.name, "config.json", revision=spec.revision, etag_timeout=HUB_TIMEOUT_SECONDS
                )
    except HFValidationError:
        raise EnvlabError(f"The model `{spec.name}` is neither a folder nor a Hub id (owner/name).") from None
    except GatedRepoError:
        raise EnvlabError(f"The model `{spec.name}` is gated. Accept its terms, then set HF_TOKEN.") from None
    except Exception as error:
        lacks_config = isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError)
        detail = " (it has no config.json)" if lacks_config else ""
        raise EnvlabError(
            f"Cannot find the model `{spec.name}`{detail}. "
            "Check the spelling and the connection to the Hub; a private model needs HF_TOKEN."
        ) from error
    commit = Path(config).parent.name  # The cache keeps each snapshot in a folder of that name.
    return spec.model_copy(update={"revision": commit})


def config_path(spec: ModelSpec) -> Path:
    """Returns the path of the model's config.json, which is downloaded if it is not here yet."""
    spec = find_model(spec)
    folder = Path(spec.name)
    if not folder.is_dir():
        cached = try_to_load_from_cache(spec.name, "config.json", revision=spec.revision)
        if cached:
            return Path(str(cached))
    return folder / "config.json"


def model_folder(spec: ModelSpec, weights: bool = True) -> Path:
    """Returns the folder of the model's files, which are downloaded if they are not here yet."""
    spec = find_model(spec)
    if Path(spec.name).is_dir():
        return Path(spec.name)

    folder = config_path(spec).parent
    needed = ["tokenizer.json", "tokenizer_config.json"]
    patterns = list(SMALL_FILES)
    if weights:
        needed.append("model.safetensors")
        patterns.append("*.safetensors")
    if spec.trust_remote_code:
        patterns.append("*.py")
    elif all((folder / name).exists() for name in needed):
        return folder
    # Offline, what is in the cache may be enough; if it is not, loading says what is missing.
    with contextlib.suppress(OSError):
        snapshot_download(spec.name, revision=spec.revision, allow_patterns=patterns, ignore_patterns=OTHER_BUILDS)
    return folder
