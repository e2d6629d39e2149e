"""Finds how a chat template writes a tool call, by having it render one."""

import json
import re
from typing import NamedTuple

from training.prompts.syntax.base import Syntax
from training.prompts.syntax.brace_syntax import BraceSyntax
from training.prompts.syntax.json_syntax import JsonSyntax
from training.prompts.syntax.xml_syntax import XmlSyntax

SAMPLE_TOOL = "ENVLABCALL"
SAMPLE_KEY = "ENVLABKEY"
# A value of each type, with the keys out of order.
SAMPLE_ARGUMENTS = {SAMPLE_KEY: 'a "b"', "flag": True, "nothing": None, "list": [1.5, {"z": "c", "y": False}]}
JSON_CALL = re.compile(rf'\{{\s*"name":\s*"{SAMPLE_TOOL}",\s*"(\w+)":\s*\{{\s*"{SAMPLE_KEY}"')
OTHER_SYNTAXES = (XmlSyntax(), XmlSyntax(python_constants=True), BraceSyntax(), BraceSyntax(null="None"))


class CallMarkup(NamedTuple):
    before: str
    syntax: Syntax
    after: str
    arguments_key: str = "arguments"  # Llama says "parameters".


def find_call(rendered: str) -> CallMarkup | None:
    """Cuts the text around the sample call, if that is written in a known syntax."""
    if call := JSON_CALL.search(rendered):
        try:
            _, end = json.JSONDecoder().raw_decode(rendered, call.start())
        except ValueError:
            return None
        return CallMarkup(rendered[: call.start()], JsonSyntax(), rendered[end:], call[1])
    for syntax in OTHER_SYNTAXES:
        before, found, after = rendered.partition(syntax.write({"name": SAMPLE_TOOL, "arguments": SAMPLE_ARGUMENTS}))
        if found:
            return CallMarkup(before, syntax, after)
    return None
