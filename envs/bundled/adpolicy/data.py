"""Reads the user's own adverts, each with its decision and any evidence."""

from envs.bundled.adpolicy.cases import EVIDENCE_TOOLS, IMAGE_TOOL, Case
from envs.bundled.adpolicy.models import FIELD_OF_TOOL
from envs.bundled.base import UserData
from envs.core.spec import EnvSpec
from envs.tables.records import Row, plain_name
from envs.tables.splits import describe_split, labelled_rows, limit_rows, split_rows
from envs.tables.table import Column, read_table

COLUMNS = (
    Column("advert", aliases=("text", "ad", "ad_text", "advert_text"), need="required"),
    Column("decision", aliases=("label", "verdict"), need="required"),
    Column("regulations", aliases=("regulation", "rule", "policy")),
    Column("image_analysis", aliases=("image",)),
    Column("advertiser_history", aliases=("history",)),
    Column("landing_page", aliases=("landing",)),
    Column("id_verification", aliases=("verification",)),
)
APPROVALS = ("approve", "approved", "compliant", "accept", "accepted", "allow", "allowed", "ok")
REJECTIONS = ("reject", "rejected", "non_compliant", "noncompliant", "violation", "deny", "denied", "block", "blocked")
DEFAULT_RULE = "An advert must be lawful, honest and fit for its audience."


def read_adverts(source: str, spec: EnvSpec) -> UserData:
    """One case for each row that has a decision."""
    sheet = read_table(source, COLUMNS, spec)
    sheet = labelled_rows(sheet, "decision", lambda row: bool(row.text("decision")), spec)
    sheet = limit_rows(sheet, spec.rows)
    cases = [_case(row) for row in sheet.rows]
    split = split_rows(source, sheet.rows, contents=[case.advert for case in cases])
    return UserData(cases, split, assumptions=[*sheet.assumptions, describe_split(split)])


def _case(row: Row) -> Case:
    """The row as a case in which every piece of evidence that it has must be fetched."""
    decision = plain_name(row.text("decision"))
    if decision not in (*APPROVALS, *REJECTIONS):
        raise row.error(f"`decision` is {row.quoted('decision')}. Write approve or reject.")
    if not row.text("advert"):
        raise row.error("the advert is empty.")

    cells = {tool: row.text(FIELD_OF_TOOL[tool]) for tool in EVIDENCE_TOOLS}
    findings = {tool: text for tool, text in cells.items() if text}
    regulations = row.text("regulations") or DEFAULT_RULE
    # The policy sees whether there is an image. It learns what other evidence to get from the regulations.
    evidence = [FIELD_OF_TOOL[tool].replace("_", " ") for tool in findings if tool != IMAGE_TOOL]
    if evidence:
        regulations += f" Get: {', '.join(evidence)}."
    return Case(
        advert=row.text("advert"),
        regulations=regulations,
        findings=findings,
        needed_tools=tuple(findings),
        compliant=decision in APPROVALS,
    )
