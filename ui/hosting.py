"""How this dashboard is hosted, as its environment variables say."""

import os

from training import operations

LOOPBACK = ("127.0.0.1", "localhost", "::1")
DEFAULT_ENVIRONMENT = "triage"


def on_space() -> bool:
    return os.environ.get("SYSTEM") == "spaces"


def has_oauth() -> bool:
    """Whether Hugging Face's sign-in is real. Off a Space, Gradio mocks it, and lets anyone in as the host."""
    return on_space() and bool(os.environ.get("SPACE_ID") and os.environ.get("OAUTH_CLIENT_ID"))


def password() -> str:
    """The owner's password, or "" if there is none."""
    return os.environ.get("ENVLAB_PASSWORD", "")


def is_shared() -> bool:
    """Whether anyone but the user at this machine may reach the dashboard."""
    is_exposed = os.environ.get("GRADIO_SERVER_NAME", LOOPBACK[0]).strip("[]") not in LOOPBACK
    is_tunnelled = os.environ.get("GRADIO_SHARE", "").lower() == "true"
    return is_exposed or is_tunnelled or on_space() or bool(os.environ.get("SPACE_ID")) or bool(password())


def owner_names() -> list[str]:
    """The Hugging Face accounts that own this Space, in lower case."""
    return [name.lower() for name in _names("SPACE_AUTHOR_NAME") + _names("ENVLAB_OWNERS")]


def listed_environments() -> list[str]:
    """The environments that visitors may check and play. The page opens on the first."""
    featured = _names("ENVLAB_ENVS") or [DEFAULT_ENVIRONMENT]
    return list(dict.fromkeys([*featured, *operations.BUNDLED_ENVIRONMENTS]))


def featured_run() -> str | None:
    """The id of the run whose verdict visitors land on."""
    return os.environ.get("ENVLAB_RUN") or None


def demo_is_allowed() -> bool:
    """Whether a visitor may start the default run."""
    return os.environ.get("ENVLAB_DEMO") == "1"


def _names(variable: str) -> list[str]:
    """The items of a comma-separated variable."""
    return [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]
