"""The Hub's client, with its failures turned into errors that tell the user what to do."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import HfApi, RepoUrl
from huggingface_hub.errors import HfHubHTTPError

from envs.core.errors import EnvlabError

MAX_REASON_CHARS = 300
# These are bugs and not failures of the Hub, so they keep their traceback.
PROGRAMMING_ERRORS = (ArithmeticError, AttributeError, LookupError, NameError, TypeError)
REPOSITORY_ID = re.compile(r"[\w.-]+/[\w.-]+")


class HubError(EnvlabError):
    """The Hub refused a request, or could not be reached."""


class PaymentRequired(HubError):
    """The account lacks the plan or the credit for a request."""


class RateLimited(HubError):
    """The account has made too many requests, or too many commits."""


# What to raise for a status, and the advice that ends its message.
REFUSALS = {
    402: (PaymentRequired, "That needs a paid plan or more credit: see https://huggingface.co/settings/billing."),
    429: (RateLimited, "That is its rate limit. Try again later."),
}


@contextmanager
def hub(purpose: str) -> Iterator[HfApi]:
    """Yields a client, and raises the failures within as `HubError`. `purpose` completes the sentence "Cannot ..."."""
    try:
        yield HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    except EnvlabError:
        raise
    except HfHubHTTPError as error:
        status = error.response.status_code
        advice = "Check the name, and set HF_TOKEN to a token that may do this." if status < 500 else "Try again."
        kind, advice = REFUSALS.get(status, (HubError, advice))
        detail = f": {error.server_message.rstrip('.')}" if error.server_message else ""
        raise kind(f"Cannot {purpose}. The Hub answers {status}{detail}. {advice}") from error
    except PROGRAMMING_ERRORS:
        raise
    except Exception as error:
        reason = str(error).strip() or repr(error)
        raise HubError(f"Cannot {purpose}: {reason.splitlines()[0][:MAX_REASON_CHARS]}") from error


def create_repository(api: HfApi, name: str, private: bool, **options: Any) -> RepoUrl:
    """Creates a repository, unless it exists.

    One that exists keeps its visibility, so a public one is refused where a private one was asked for.
    """
    address = api.create_repo(name, private=private, exist_ok=True, **options)
    if private and not api.repo_info(address.repo_id, repo_type=options.get("repo_type")).private:
        raise EnvlabError(
            f"{address.repo_id} exists and is public. Ask for public, or name another. Nothing was uploaded."
        )
    return address
