"""Checks that a spec can run as a Hugging Face Job, and that the user has agreed to its price."""

import ipaddress
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from huggingface_hub import get_token

from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from training.hub import job_model
from training.hub.flavors import Flavor, find_flavor
from training.spec.gpus import flavor_gpu
from training.spec.presets import preset_for
from training.spec.run_spec import RunSpec
from training.spec.settings import changed

ROUNDING_CENTS = 1e-6  # so that a float's error does not round a whole number of cents up


def confirmed(spec: RunSpec, accelerate: Mapping[str, Any]) -> RunSpec:
    """The spec with `hourly_price` set. Raises if the job could not run, or could cost more than `job.max_cost`.

    `accelerate` is the content of `train.accelerate_config`, or empty. Nothing is paid before this has returned.
    """
    _require_reachable(spec)
    if spec.env.python and Path(spec.env.python).is_absolute():
        raise EnvlabError("A job has no `env.python`. Unset it: the job installs the folder's own requirements.")

    flavor = find_flavor(spec.job.flavor or "")
    _require_devices(spec, flavor, accelerate)
    processes = accelerate.get("num_processes", 1)
    job_model.require_room(spec, flavor, processes)
    if request := _request_for_agreement(spec, flavor):
        raise EnvlabError(" ".join([request, *_cautions(spec, flavor, processes)]))
    if get_token() is None:
        raise EnvlabError("Set HF_TOKEN to a token that may start jobs and write datasets. Nothing has been started.")
    job_model.require_loadable(spec)  # It comes last, since it takes seconds.
    return changed(spec, {"hourly_price": flavor.hourly_price})


def _require_reachable(spec: RunSpec) -> None:
    """Raises if a setting names a server that only this machine or its network can reach."""
    addresses = {
        "env.source": read_source(spec.env.source).direct_url,
        "env.judge": spec.env.judge,
        "advisors.model": spec.advisors.model,
        "sft.teacher": spec.sft.teacher,
        "vllm.server_url": spec.vllm.server_url,
    }
    for key, address in addresses.items():
        if address and "://" in address and is_local(address):
            message = f"A job cannot reach {address}, which `{key}` names: it is local."
            if key == "env.source":
                message += " Give the server's folder, which the job carries, or a Space."
            raise EnvlabError(message)


def _require_devices(spec: RunSpec, flavor: Flavor, accelerate: Mapping[str, Any]) -> None:
    """Raises if the run would wait for, or fail without, a device that the job lacks; or if it would use no card."""
    kind = accelerate.get("distributed_type")
    if accelerate.get("num_machines", 1) > 1:
        raise EnvlabError("A job is one machine, but `train.accelerate_config` asks for several.")
    if kind == "MULTI_GPU" and accelerate["num_processes"] > flavor.cards:
        raise EnvlabError(
            f"`train.accelerate_config` asks for {accelerate['num_processes']} GPUs, and {flavor.name} has "
            f"{flavor.cards or 'none'}."
        )
    if kind == "MULTI_CPU" and flavor.gpu:
        raise EnvlabError(f"`train.accelerate_config` is for MULTI_CPU, so the GPU of {flavor.name} would stand idle.")
    if not flavor.gpu and (spec.train.backend == "vllm" or spec.vllm.server_url):
        raise EnvlabError(f"In a job, vLLM needs a GPU, and {flavor.name} has none. Choose another `job.flavor`.")


def _request_for_agreement(spec: RunSpec, flavor: Flavor) -> str | None:
    """The price and how to agree to it, unless `job.max_cost` covers a job that runs until its timeout."""
    job = spec.job
    price = f"{flavor.title} costs ${flavor.hourly_price:.2f} an hour"
    if job.timeout_minutes is None:
        return f"{price}. Set `job.timeout_minutes`, after which the job is ended."
    cents = flavor.hourly_price * job.timeout_minutes / 60 * 100
    max_cost = math.ceil(cents - ROUNDING_CENTS) / 100
    if job.max_cost is not None and job.max_cost >= max_cost:
        return None
    return (
        f"{price}, so {job.timeout_minutes} minutes cost ${max_cost:.2f} at most. "
        f"Nothing has been started. To agree, set `job.max_cost` to {max_cost:.2f}."
    )


def _cautions(spec: RunSpec, flavor: Flavor, processes: int) -> Iterator[str]:
    """What the user would pay for and not get."""
    if flavor.cards > processes:
        yield (
            f"The run would use {processes} of the {flavor.cards} GPUs, and all are paid for. "
            "To use them all, set `train.accelerate_config`."
        )
    assumed = preset_for(flavor_gpu(flavor.name))
    suited = preset_for(flavor.gpu)
    if spec.preset == "auto" and assumed != suited:
        yield f"The defaults are those of the preset {assumed}. For this hardware, set `preset` to {suited}."


def is_local(address: str) -> bool:
    """Whether the URL's host is private, so that a job or a Space could not reach it. No lookup is made."""
    host = urlsplit(address).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))
