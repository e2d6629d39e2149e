"""Keeps the tokens and passwords in this process's environment variables out of servers and logs."""

import os
import re

SECRET = re.compile(r"HF_TOKEN|HUGGING_?FACE\w*_TOKEN|WANDB_API_KEY|ENVLAB_API_KEY|ENVLAB_PASSWORD|OAUTH_\w+")
MIN_SECRET_CHARS = 6  # Replacing a shorter value would garble ordinary text.


def without_secrets() -> dict[str, str]:
    """The environment variables without the secrets, for a process that runs someone else's code."""
    return {name: value for name, value in os.environ.items() if not SECRET.fullmatch(name)}


def secret_values() -> dict[str, str]:
    """The secrets that can be told from ordinary text, by name."""
    return {
        name: value.strip()
        for name, value in os.environ.items()
        if SECRET.fullmatch(name) and len(value.strip()) >= MIN_SECRET_CHARS and name != "OAUTH_SCOPES"
    }


def redact(text: str) -> str:
    """The text with each secret's value replaced by its name, as in "[HF_TOKEN]"."""
    for name, value in secret_values().items():
        text = text.replace(value, f"[{name}]")
    return text
