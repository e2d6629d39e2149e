"""Generates a case, which is an advert with its hidden evidence, from the rules in `content.toml`."""

import random
from dataclasses import dataclass
from functools import cache
from typing import Any

from envs.bundled.content import in_split, read_content

FAMILIES = ("healthcare", "financial", "multimodal", "targeting")
IMAGE_TOOL = "analyze_image"
EVIDENCE_TOOLS = (IMAGE_TOOL, "check_advertiser_history", "request_landing_page", "request_id_verification")
IMAGE_SHARE = 0.25  # of the adverts whose rule is not about the image
COMPLIANT_SHARE = 0.5


@dataclass(frozen=True)
class Case:
    """An advert, what each tool would find out about it, and the right decision."""

    advert: str
    regulations: str
    findings: dict[str, str]  # by tool; an advert has an image if there is a finding for that
    needed_tools: tuple[str, ...]  # those to use between the regulations and the audit
    compliant: bool


@cache
def content() -> dict[str, Any]:
    return read_content(__file__, "content.toml")


def generate_case(family: str, rng: random.Random, split: str) -> Case:
    """A case under one of the family's rules. Each rule names the one tool whose finding decides it.

    Compliance is drawn independently of everything else, so nothing but that finding can give it away.
    """

    def sentence(templates: list[str]) -> str:
        template = rng.choice(in_split(templates, split))
        brand = rng.choice(in_split(content()["brands"], split))
        return template.format(brand=brand, n=rng.randint(2, 40))

    rule = rng.choice([rule for rule in content()["rule"] if rule["family"] == family])
    deciding_tool = rule["tool"]
    advert = sentence(rule["adverts"])
    regulations = sentence(rule["regulations"])
    has_image = deciding_tool == IMAGE_TOOL or rng.random() < IMAGE_SHARE

    tools = [tool for tool in EVIDENCE_TOOLS if has_image or tool != IMAGE_TOOL]
    findings = {tool: sentence(content()["neutral"][tool]) for tool in tools}
    compliant = rng.random() < COMPLIANT_SHARE
    findings[deciding_tool] = sentence(rule["clean"] if compliant else rule["breach"])
    needed_tools = tuple(tool for tool in tools if tool in (IMAGE_TOOL, deciding_tool))
    return Case(advert, regulations, findings, needed_tools, compliant)
