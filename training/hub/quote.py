"""Whether a spec can run as a job, and whether its price has been agreed. Nothing is paid before this."""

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

UNITS_AN_HOUR = {"second": 3600, "minute": 60, "hour": 1}


def confirmed(spec: RunSpec) -> RunSpec:
    """The spec with the hardware's hourly price."""
    job, source = spec.job, read_source(spec.env.source)
    addresses = {
        "env.source": source.name if source.kind == "url" else None,
        "env.judge": spec.env.judge,
        "advisors.model": spec.advisors.model,
        "sft.teacher": spec.sft.teacher,
        "vllm.server_url": spec.vllm.server_url,
    }
    for key, address in addresses.items():
        if address and "://" in address and is_local(address):
            advice = "Give the server's folder, which the job carries, or a Space." if key == "env.source" else ""
            raise EnvlabError(f"A job cannot reach {address}, which `{key}` names: it is local. {advice}".strip())
    if spec.env.python and Path(spec.env.python).is_absolute():
        raise EnvlabError("A job has no `env.python`. Unset it: the job installs the folder's own requirements.")
    with hub("look up the hardware for jobs") as api:
        offers = {each.name: each for each in api.list_jobs_hardware()}
    if (offer := offers.get(job.flavor or "")) is None or offer.unit_label not in UNITS_AN_HOUR:
        raise EnvlabError(f"`job.flavor` cannot be {job.flavor}. There are: {', '.join(offers)}.")
    if offer.accelerator and (gigabytes := re.match(r"\d+", str(offer.accelerator.vram))):
        memory.require_room(spec, int(gigabytes[0]) * memory.GB)
    hourly = offer.unit_cost_usd * UNITS_AN_HOUR[offer.unit_label]
    terms = f"{offer.pretty_name} costs ${hourly:.2f} an hour"
    if job.timeout_minutes is None:
        raise EnvlabError(f"{terms}. Set `job.timeout_minutes`, after which the job is ended.")
    ceiling = math.ceil(hourly * job.timeout_minutes / 60 * 100 - 1e-6) / 100
    if job.max_cost is None or job.max_cost < ceiling:
        raise EnvlabError(
            f"{terms}, so {job.timeout_minutes} minutes cost ${ceiling:.2f} at most. "
            f"Nothing has been started. To agree, set `job.max_cost` to {ceiling:.2f}."
        )
    return changed(spec, {"hourly_price": hourly})


def is_local(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))
