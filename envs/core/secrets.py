"""The secrets in this process's variables, which must reach no environment and no log."""

import os
import re

SECRET = re.compile(r"HF_TOKEN|HUGGING_?FACE\w*_TOKEN|ENVLAB_API_KEY|ENVLAB_PASSWORD|OAUTH_\w+")
SHORTEST = 6


def without_secrets() -> dict[str, str]:
    """The variables for a process that runs someone else's code."""
    return {name: value for name, value in os.environ.items() if not SECRET.fullmatch(name)}


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if SECRET.fullmatch(name) and len(value) >= SHORTEST and name != "OAUTH_SCOPES":
            text = text.replace(value, f"[{name}]")
    return text
