"""Asks the server at `vllm.server_url` whether it can serve a run. It imports no model library."""

import shlex
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import httpx

from envs.core.errors import EnvlabError
from envs.core.observation import lookup
from envs.core.ports import LOOPBACK
from training.models.backend import capped_context_length
from training.spec.gpus import local_gpu
from training.spec.run_spec import RunSpec

CONNECT_SECONDS = 5
REPLY_SECONDS = 120  # Before it first answers `/server_info`, vLLM lists the packages of its machine.


def require_server(spec: RunSpec) -> None:
    """Raises `EnvlabError` unless the server is up, has the run's model, and can take its weights from here."""
    url = spec.vllm.base_url
    assert url is not None
    if "@" in url or "?" in url:
        raise EnvlabError("`vllm.server_url` is stored with the run, so it cannot hold a key or a password.")
    if fault := _fault(url, spec):
        raise EnvlabError(f"The vLLM server at {url} {fault}. Start it with: {serve_command(spec)}")
    if not local_gpu():
        raise EnvlabError(
            f"The vLLM server at {url} is ready, but TRL sends it the weights over NCCL, and this machine has no GPU. "
            "Unset `vllm.server_url`, or run on a GPU that the server does not use."
        )


def serve_command(spec: RunSpec) -> str:
    """The command that starts a server for this run."""
    words = ["vllm", "serve", spec.model.name, "--host", "127.0.0.1"]
    if spec.model.revision:
        words += ["--revision", spec.model.revision]
    words += ["--max-model-len", str(capped_context_length(spec))]
    words += ["--weight-transfer-config", '{"backend": "nccl"}', "--logprobs-mode", "processed_logprobs"]
    return f"VLLM_SERVER_DEV_MODE=1 {shlex.join(words)}"


def _fault(url: str, spec: RunSpec) -> str | None:
    """The first reason found why the server cannot serve the run, as the rest of a sentence about it."""
    try:
        is_loopback = urlsplit(url).hostname in LOOPBACK
        timeout = httpx.Timeout(REPLY_SECONDS, connect=CONNECT_SECONDS)
        with httpx.Client(timeout=timeout, trust_env=not is_loopback) as client:
            listing = client.get(f"{url}/v1/models")
            if listing.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
                return "asks for a key, which TRL's client cannot send"
            models = _field(listing, "data")
            if not (isinstance(models, list) and models and all(isinstance(model, dict) for model in models)):
                return f"lists no model at /v1/models (HTTP {listing.status_code})"
            if not any(_is_named(model, spec.model.name) for model in models):
                return f"serves {models[0].get('id')}, and not {spec.model.name}"
            # TRL's client waits for ever for a server whose health is not good.
            if (health := client.get(f"{url}/health").status_code) != httpx.codes.OK:
                return f"is not healthy (HTTP {health} at /health)"
            config = _field(client.get(f"{url}/server_info", params={"config_format": "json"}), "vllm_config")
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return f"does not answer ({error})"
    return _config_fault(config, spec)


def _config_fault(config: Any, spec: RunSpec) -> str | None:
    if not isinstance(config, dict):
        return "cannot take weights: it does not run in development mode"
    if not config.get("weight_transfer_config"):
        return "cannot take weights: it has no weight transfer engine"
    if lookup(config, "model_config.logprobs_mode") != "processed_logprobs":
        return "gives log-probabilities that leave out the grammar and the temperature"
    if (backend := lookup(config, "structured_outputs_config.backend")) not in (None, "auto", "guidance"):
        return f"reads grammars with {backend}, and envlab's need guidance"
    length = lookup(config, "model_config.max_model_len")
    needed = capped_context_length(spec)
    if isinstance(length, int) and length < needed:
        return f"holds {length} tokens, and `vllm.context_length` comes to {needed}"
    return None


def _field(response: httpx.Response, name: str) -> Any:
    """A field of a successful response's JSON object, or None."""
    try:
        return response.json().get(name) if response.is_success else None
    except (ValueError, AttributeError):
        return None


def _is_named(model: dict[str, Any], name: str) -> bool:
    """Only the last part of a name counts, since each machine may keep the model in a folder of its own."""
    return PurePath(name).name in (PurePath(str(model.get(key))).name for key in ("id", "root"))
