"""An advert with its hidden evidence: generated from a seed, or read from the user's file."""

import random
from dataclasses import dataclass
from functools import cache
from typing import Any

from envs.bundled.adpolicy.models import FIELD_OF
from envs.bundled.base import Data, read_content, side
from envs.core.spec import EnvSpec
from envs.tables.records import Row, plain_name
from envs.tables.splits import describe, labelled, limited, split_rows
from envs.tables.table import column, read_table

FAMILIES = ("healthcare", "financial", "multimodal", "targeting")
IMAGE = "analyze_image"
SOURCES = (IMAGE, "check_advertiser_history", "request_landing_page", "request_id_verification")
IMAGE_SHARE = 0.25

COLUMNS = (
    column("advert text ad ad_text advert_text", "required"),
    column("decision label verdict", "required"),
    column("regulations regulation rule policy"),
    column("image_analysis image"),
    column("advertiser_history history"),
    column("landing_page landing"),
    column("id_verification verification"),
)
APPROVALS = ("approve", "approved", "compliant", "accept", "accepted", "allow", "allowed", "ok")
REJECTIONS = ("reject", "rejected", "non_compliant", "noncompliant", "violation", "deny", "denied", "block", "blocked")


@dataclass(frozen=True)
class Case:
    advert: str
    regulations: str
    findings: dict[str, str]  # by tool; an advert has an image if there is a finding for it
    needed: tuple[str, ...]  # the tools to use between the regulations and the audit
    compliant: bool


@cache
def content() -> dict[str, Any]:
    return read_content(__file__, "content.toml")


def generate(family: str, rng: random.Random, split: str) -> Case:
    """Whether it complies is drawn apart from all that can be seen before the deciding tool is used."""
    rule = rng.choice([each for each in content()["rule"] if each["family"] == family])

    def write(texts: list[str]) -> str:
        return rng.choice(side(texts, split)).format(
            brand=rng.choice(side(content()["brands"], split)), n=rng.randint(2, 40)
        )

    advert, regulations = write(rule["adverts"]), write(rule["regulations"])
    has_image = rule["tool"] == IMAGE or rng.random() < IMAGE_SHARE
    findings = {tool: write(content()["neutral"][tool]) for tool in SOURCES if has_image or tool != IMAGE}
    compliant = rng.random() < 0.5
    findings[rule["tool"]] = write(rule["clean" if compliant else "breach"])
    needed = tuple(dict.fromkeys([*[IMAGE] * has_image, rule["tool"]]))
    return Case(advert, regulations, findings, needed, compliant)


def read_adverts(source: str, spec: EnvSpec) -> Data:
    sheet = labelled(read_table(source, COLUMNS, spec), "decision", lambda row: bool(row.text("decision")), spec)
    sheet = limited(sheet, spec.rows)
    cases = list(map(_own_case, sheet.rows))
    split = split_rows(source, sheet.rows, lambda number: cases[number].advert)
    return Data(cases, split, assumptions=[*sheet.assumptions, describe(split)])


def _own_case(row: Row) -> Case:
    """Every piece of evidence that the row has must be fetched."""
    decision = plain_name(row.text("decision"))
    if decision not in (*APPROVALS, *REJECTIONS):
        raise row.error(f"`decision` is {row.text('decision')[:40]!r}. Write approve or reject.")
    if not row.text("advert"):
        raise row.error("the advert is empty.")
    findings = {tool: text for tool in SOURCES if (text := row.text(FIELD_OF[tool]))}
    rule = row.text("regulations") or "An advert must be lawful, honest and fit for its audience."
    checks = ", ".join(FIELD_OF[tool].replace("_", " ") for tool in findings if tool != IMAGE)
    regulations = f"{rule} Get: {checks}." if checks else rule
    return Case(row.text("advert"), regulations, findings, tuple(findings), decision in APPROVALS)
