"""The Hub's client, with its failures as messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from envs.errors import EnvlabError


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
        raise HubError(f"Cannot {purpose}: {str(error).strip().splitlines()[0][:300]}") from error
