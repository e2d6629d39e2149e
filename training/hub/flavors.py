"""The hardware that the Hub rents for jobs, in numbers. The Hub lists it as text, such as "24 GB"."""

import re
from dataclasses import dataclass

from huggingface_hub import JobAccelerator, JobHardwareInfo

from envs.core.errors import EnvlabError
from training.models.hub_client import hub
from training.spec.gpus import JOB_CARDS, LISTED_GB, Gpu

UNITS_PER_HOUR = {"second": 3600, "minute": 60, "hour": 1}
GIGABYTES_PER_UNIT = {"G": 1, "T": 1000}


@dataclass(frozen=True)
class Flavor:
    name: str
    title: str
    hourly_price: float
    gpu: Gpu | None  # one card
    cards: int
    ram: int | None  # bytes, or None if the Hub does not say
    disk: int | None


def find_flavor(name: str) -> Flavor:
    """Raises, naming those there are, unless the Hub has this flavor and envlab can train on it."""
    with hub("look up the hardware for jobs") as api:
        usable = {hardware.name: hardware for hardware in api.list_jobs_hardware() if _is_usable(hardware)}
    if name not in usable:
        raise EnvlabError(f"`job.flavor` cannot be {name}. There are: {', '.join(usable)}.")
    hardware = usable[name]
    accelerator = hardware.accelerator
    return Flavor(
        name=name,
        title=hardware.pretty_name,
        hourly_price=hardware.unit_cost_usd * UNITS_PER_HOUR[hardware.unit_label],
        gpu=_one_card(accelerator) if accelerator else None,
        cards=int(accelerator.quantity) if accelerator else 0,
        ram=_bytes(hardware.ram),
        disk=_bytes(hardware.ephemeral_storage),
    )


def _is_usable(hardware: JobHardwareInfo) -> bool:
    """A job installs torch's build for CUDA, so any other accelerator would be paid for and stand idle."""
    accelerator = hardware.accelerator
    if accelerator and not (accelerator.manufacturer.lower() == "nvidia" and _bytes(accelerator.vram)):
        return False
    return hardware.unit_label in UNITS_PER_HOUR


def _one_card(accelerator: JobAccelerator) -> Gpu:
    """`vram` is the total of all cards."""
    has_bf16 = all(card.has_bf16 for card in JOB_CARDS.values() if card.name == accelerator.model)
    return Gpu(accelerator.model, (_bytes(accelerator.vram) or 0) // int(accelerator.quantity), has_bf16)


def _bytes(text: str) -> int | None:
    size = re.match(r"(\d+(?:\.\d+)?) ?([GT])i?B", str(text).replace(",", ""))
    return round(float(size[1]) * GIGABYTES_PER_UNIT[size[2]] * LISTED_GB) if size else None
