"""Tells a server's complaint about an action from the rest of what it says."""

import re

# What an action is made of. "Unknown" or "missing" alone is as often a fact of the task.
ACTION_PART = (
    r"(?:action|command|tool|move|operation|verb|option|choice|argument|parameter|field|key|value|type|input)s?"
)
COMPLAINT = re.compile(
    # "invalid move"
    r"\b(?:invalid|illegal|unrecogni[sz]ed|unsupported|malformed|disallowed)\b"
    # "unknown tool", "missing query parameter"
    rf"|\b(?:unknown|unexpected|bad|missing|no such)\s+(?:\w+\s+)?{ACTION_PART}\b"
    # "No such file", "Unknown service: 'xq'"
    r"|^no such\b"
    r"|(?:^|[:.!]\s+)(?:unknown|no such)\s+\w+(?:\s+\w+)?\s*[:'\"`]"
    # "isn't a valid direction"
    r"|(?:\bnot|n't)\s+(?:an?\s+)?(?:allowed|permitted|valid|legal|supported|recogni[sz]ed|understood)\b"
    # "amount must be positive", "query is required", "expected one of"
    r"|\bmust\s+(?:be|provide|specify|include|contain)\b"
    r"|\b(?:is|are|field)\s+required\b|\bmissing\s+required\b"
    r"|\b(?:should be|expected|not)\s+one of\b"
    # "could not parse"
    r"|\b(?:cannot|can't|could not|couldn't|failed to|unable to)\s+(?:parse|understand)\b",
    re.IGNORECASE,
)


def is_complaint(text: str) -> bool:
    """Whether the text says that an action was not understood or not allowed.

    A wrong answer is no complaint, and nor is a failure that the environment simulates. Rules can read like
    one ("each guess must be a word"), so pass only text that is new after the action.
    """
    return COMPLAINT.search(text.replace("_", " ")) is not None
