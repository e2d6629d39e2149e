"""Where a run's environment, dashboard and adapter are on the Hub, as far as the run knows."""

import os
from typing import NamedTuple
from urllib.parse import quote

from envs.sources.connectors.space import SPACE_ID
from envs.sources.connectors.table import HUB_PREFIX
from envs.sources.transports.address import Address
from training.store.run_store import RunStore

HUB = "https://huggingface.co"


class Links(NamedTuple):
    """Each is a URL that is safe within a Markdown link, or None."""

    space: str | None  # that serves the environment
    dataset: str | None  # that is the environment
    dashboard: str | None  # the Space that shows this run
    adapter: str | None


def find_links(store: RunStore) -> Links:
    state = store.state()
    source = store.spec().env.source
    health = store.health()
    space = None
    dataset = None
    if source.startswith(HUB_PREFIX):
        owner_and_name = source.removeprefix(HUB_PREFIX).split("/")[:2]
        dataset = f"{HUB}/datasets/{'/'.join(owner_and_name)}"
    elif SPACE_ID.fullmatch(source) and health and health.dialect == "in_process":  # A dataset's id is spelt alike.
        dataset = f"{HUB}/datasets/{source}"
    elif SPACE_ID.fullmatch(source):
        space = f"{HUB}/spaces/{source}"
    elif source.startswith("https://") and Address(source).is_space:
        space = source
    this_space = os.environ.get("SPACE_ID")
    dashboard = f"{HUB}/spaces/{this_space}" if this_space else state.deployed
    return Links(*(quote(url, safe=":/%") if url else None for url in (space, dataset, dashboard, state.published)))
