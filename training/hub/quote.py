"""Checks that a spec can run as a Hugging Face Job, and that the user has agreed to its price."""

import ipaddress
import math
import re
from pathlib import Path
from urllib.parse import urlsplit

from envs.core.errors import EnvlabError
from envs.sources.address import read_source
from training.models import memory
from training.models.hub_client import hub
from training.spec.run_spec import RunSpec
from training.spec.settings import changed

UNITS_PER_HOUR = {"second": 3600, "minute": 60, "hour": 1}
ROUNDING_CENTS = 1e-6  # so that a float's error does not round a whole number of cents up


def confirmed(spec: RunSpec) -> RunSpec:
    """The spec with `hourly_price` set. Raises if the job could not run, or could cost more than `job.max_cost`.

    Nothing is paid before this has returned.
    """
    _require_reachable(spec)
    if spec.env.python and Path(spec.env.python).is_absolute():
        raise EnvlabError("A job has no `env.python`. Unset it: the job installs the folder's own requirements.")

    with hub("look up the hardware for jobs") as api:
        flavors = {hardware.name: hardware for hardware in api.list_jobs_hardware()}
    hardware = flavors.get(spec.job.flavor or "")
    if hardware is None or hardware.unit_label not in UNITS_PER_HOUR:
        raise EnvlabError(f"`job.flavor` cannot be {spec.job.flavor}. There are: {', '.join(flavors)}.")
    if hardware.accelerator:
        gigabytes = re.match(r"\d+", str(hardware.accelerator.vram))  # The Hub gives text, such as "24 GB".
        if gigabytes:
            memory.require_room(spec)

    hourly_price = hardware.unit_cost_usd * UNITS_PER_HOUR[hardware.unit_label]
    _require_agreed_cost(spec, hardware.pretty_name, hourly_price)
    return changed(spec, {"hourly_price": hourly_price})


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


def _require_agreed_cost(spec: RunSpec, hardware_name: str, hourly_price: float) -> None:
    """Raises unless `job.max_cost` covers a job that runs until its timeout."""
    job = spec.job
    price = f"{hardware_name} costs ${hourly_price:.2f} an hour"
    if job.timeout_minutes is None:
        raise EnvlabError(f"{price}. Set `job.timeout_minutes`, after which the job is ended.")
    cents = hourly_price * job.timeout_minutes / 60 * 100
    max_cost = math.ceil(cents - ROUNDING_CENTS) / 100
    if job.max_cost is None or job.max_cost < max_cost:
        raise EnvlabError(
            f"{price}, so {job.timeout_minutes} minutes cost ${max_cost:.2f} at most. "
            f"Nothing has been started. To agree, set `job.max_cost` to {max_cost:.2f}."
        )


def is_local(address: str) -> bool:
    """Whether the URL's host is private, so that a job or a Space could not reach it. No lookup is made."""
    host = urlsplit(address).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))
