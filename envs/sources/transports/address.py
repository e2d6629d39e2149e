"""Where a server is, and the headers that every request to it carries."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from envs.core.ports import LOOPBACK


@dataclass(frozen=True)
class Address:
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)  # may hold a token

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.url).hostname in LOOPBACK

    @property
    def is_space(self) -> bool:
        """Whether the host is that of a Hugging Face Space."""
        return (urlsplit(self.url).hostname or "").endswith(".hf.space")
