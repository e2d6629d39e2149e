"""The Hub's client, with its failures as messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import HfApi, RepoUrl
from huggingface_hub.errors import HfHubHTTPError

from envs.core.errors import EnvlabError


class HubError(EnvlabError):
    pass


@contextmanager
def hub(purpose: str) -> Iterator[HfApi]:
    """`purpose` completes the sentence "Cannot ..."."""
    try:
        yield HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    except EnvlabError:
        raise
    except HfHubHTTPError as error:
        status = error.response.status_code
        advice = "Check the name, and set HF_TOKEN to a token that may do this." if status < 500 else "Try again."
        said = f": {error.server_message}" if error.server_message else ""
        raise HubError(f"Cannot {purpose}. The Hub answers {status}{said}. {advice}") from error
    except Exception as error:
        if isinstance(error, ArithmeticError | AttributeError | LookupError | NameError | TypeError):
            raise
        raise HubError(f"Cannot {purpose}: {(str(error).strip() or repr(error)).splitlines()[0][:300]}") from error


def create_repository(api: HfApi, name: str, private: bool, **options: Any) -> RepoUrl:
    """One that exists keeps its visibility, so a public one is refused where a private one was asked for."""
    address = api.create_repo(name, private=private, exist_ok=True, **options)
    if private and not api.repo_info(address.repo_id, repo_type=options.get("repo_type")).private:
        raise EnvlabError(
            f"{address.repo_id} exists and is public. Ask for public, or name another. Nothing was uploaded."
        )
    return address
