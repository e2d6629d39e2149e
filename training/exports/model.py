"""Writes a run's model as a folder for other programs: merged weights, prompt, schema, client and card."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envs.core.errors import EnvlabError
from training.exports.placing import drafting, replace_contents, require_no_own_files
from training.exports.submission.privacy import Redactor
from training.hub.model_card import CARD, merged_model_card
from training.hub.play_files import CLIENT, CONFIG, play_config, write_play_files
from training.models.files import model_folder
from training.spec.run_spec import ModelSpec
from training.spec.settings import to_toml
from training.store.run_store import RunStore

if TYPE_CHECKING:
    from training.models.merging import Merged

# The base's own files are copied, since those that today's transformers would write do not load in older programs.
BASE_FILES = (
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*.model"),
    *("*chat_template*", "*processor_config.json", "LICENSE*"),
)
SHARD_SIZE = "5GB"
SPARE_BYTES = 50 * 2**20  # for all but the weights


def lack_of_model(store: RunStore) -> str | None:
    """What the run lacks for this export, as in "has no trained adapter"."""
    state = store.state()
    if state.example:
        return "is recorded without its adapter"
    if state.policy is not None:
        return "is an evaluation, and has trained nothing"
    if not store.adapter.exists():
        return f"has no trained adapter (its status is {state.status})"
    return None if store.report() else f"has not finished its evaluation (its status is {state.status})"


def write_model(store: RunStore, folder: Path) -> list[Path]:
    """Writes the folder whole or not at all, and returns the paths of its files."""
    from training.models.merging import merge  # It imports torch.

    spec = store.spec()
    redact = Redactor(spec)
    with drafting(folder) as draft:
        require_no_own_files(folder, [CARD, CLIENT, "config.json"])  # Now, and not after minutes of merging.
        config: dict[str, Any] = play_config(store) | {"model": None, "revision": None}
        merged = merge(spec.model, store.adapter, lambda size: _require_disk(folder, draft, size))
        if merged.is_rounded_too_much:
            config["cautions"].append(
                f"The weights are {merged.dtype}, since the machine had too little memory for float32. "
                f"That adds an error of {merged.rounding:.0%} of the adapter's update."
            )
        _write_weights(merged, spec.model, config, draft)
        write_play_files(draft, config)
        _write_prompt_and_schema(config, draft)
        (draft / "spec.toml").write_text(redact(to_toml(spec)), "utf-8")
        (draft / CARD).write_text(redact(str(merged_model_card(store, config, merged))), "utf-8")

        names = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
        replace_contents(folder, draft, names)
    return [folder / name for name in names]


def model_cautions(paths: list[Path]) -> list[str]:
    """What the user should be told of the model that `write_model` has just written to these paths."""
    [config] = [path for path in paths if path.name == CONFIG]
    return json.loads(config.read_text("utf-8"))["cautions"]


def _require_disk(folder: Path, draft: Path, weight_bytes: int) -> None:
    needed = weight_bytes + SPARE_BYTES
    free = shutil.disk_usage(draft).free
    if free < needed:
        raise EnvlabError(
            f"The model needs {needed / 2**30:.2f} GiB, and the disk of {folder} has {free / 2**30:.2f} free. "
            "Make room, or give another folder with `--out`."
        )


def _write_weights(merged: "Merged", base: ModelSpec, config: dict[str, Any], folder: Path) -> None:
    """Writes what transformers, vLLM and llama.cpp's converter read."""
    from safetensors import SafetensorError

    from training.models.loading import load_tokenizer
    from training.prompts.template import PLAIN_TEMPLATE

    tokenizer = load_tokenizer(base)
    ends = [*config["end_tokens"], tokenizer.eos_token_id]
    merged.model.generation_config = _generation_config(merged.model.generation_config, ends, config["temperature"])
    try:
        merged.model.save_pretrained(folder, max_shard_size=SHARD_SIZE)
    except SafetensorError as error:
        raise EnvlabError(f"Cannot write the weights, so nothing was exported: {error}") from error
    for path in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", path)  # A server that runs as another user has to read them.

    source = model_folder(base)
    _keep_spelling_of_config(source / "config.json", folder / "config.json")
    for pattern in [*BASE_FILES, *(["*.py"] if base.trust_remote_code else [])]:
        for path in source.glob(pattern):
            if path.is_dir():
                shutil.copytree(path, folder / path.name, copy_function=shutil.copyfile, dirs_exist_ok=True)
            else:
                shutil.copyfile(path, folder / path.name)
    if not tokenizer.chat_template:
        (folder / "chat_template.jinja").write_text(PLAIN_TEMPLATE, "utf-8")


def _keep_spelling_of_config(base_path: Path, path: Path) -> None:
    """Replaces the written config by the base's own with what merging has changed, if it is of the same kind of model.

    transformers renames keys and values, such as `rope_theta` and Granite's `layer_types`, and other programs then
    misread them.
    """
    base = json.loads(base_path.read_text("utf-8"))
    written = json.loads(path.read_text("utf-8"))
    if base.get("model_type") != written["model_type"]:
        return
    base["dtype"] = base["torch_dtype"] = written["dtype"]
    is_untied = written.get("tie_word_embeddings") is False
    for section in [
        base,
        *(value for key, value in base.items() if key.endswith("_config") and isinstance(value, dict)),
    ]:
        section.pop("quantization_config", None)
        section.update({key: written["dtype"] for key in ("dtype", "torch_dtype") if key in section})
        if is_untied and (section is base or "tie_word_embeddings" in section):
            section["tie_word_embeddings"] = False
    path.write_text(json.dumps(base, indent=2), "utf-8")


def _generation_config(base: Any, ends: list[int | None], temperature: float) -> Any:
    """Decodes as the run's evaluation did. The base's own, which servers obey, may have top-p or a penalty."""
    from transformers import GenerationConfig

    base_ends = base.eos_token_id if isinstance(base.eos_token_id, list) else [base.eos_token_id]
    sampling = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    return GenerationConfig(
        bos_token_id=base.bos_token_id,
        eos_token_id=[token for token in dict.fromkeys([*ends, *base_ends]) if token is not None],
        pad_token_id=base.pad_token_id,
        **sampling,
    )


def _write_prompt_and_schema(config: dict[str, Any], folder: Path) -> None:
    """Copies of parts of `play.json`, for a program that does without the client."""
    (folder / "prompt.txt").write_text(config["system"], "utf-8", newline="")
    files = {"schema.json": config["action_schema"], "tools.json": config["template_options"].get("tools")}
    for name, content in files.items():
        if content:
            (folder / name).write_text(json.dumps(content, indent=1, ensure_ascii=False), "utf-8")
