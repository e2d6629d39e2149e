"""Links to a run's exports, which follow what the page shows, and the files behind them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from training import operations
from ui import access
from ui.address import FILTERS, Address, read_index
from ui.visit import Visit

REPORT = "report.html"
EPISODE_FILES = ("episodes.jsonl", "episodes.csv")


class Link(NamedTuple):
    name: str
    href: str
    description: str = ""


def links(visit: Visit) -> list[Link]:
    descriptions = operations.export_descriptions()
    return [
        Link(name, _href(visit, name, _comparison(visit) if name == REPORT else ""), descriptions[name])
        for name in operations.available_exports(visit.run)
        if visit.is_owner or name not in operations.export_files()["script"]
    ]


def _comparison(visit: Visit) -> str:
    return visit.address.query("before", "after", "task")


def episode_links(visit: Visit) -> list[Link]:
    return [Link(name, _href(visit, name, visit.address.query(*FILTERS))) for name in EPISODE_FILES]


def _href(visit: Visit, name: str, query: str) -> str:
    """A link cannot send the owner's token, so the owner's carry a ticket for the one file."""
    ticket = f"ticket={access.download_ticket(f'{visit.run}/{name}')}" if visit.is_owner else ""
    return f"envlab/export/{quote(visit.run, safe='')}/{name}?{'&'.join(filter(None, (query, ticket)))}"


def write(run: str, name: str, query: Mapping[str, str], folder: Path) -> Path:
    """Writes the file that a link asks for into the folder."""
    address = Address.model_validate(query)
    is_owner = query.get("ticket") == access.download_ticket(f"{run}/{name}")
    if name in operations.export_files()["script"] and not is_owner:
        raise access.Forbidden("export a script, which reads the model's tokenizer,")
    if name == REPORT:
        operations.write_report(run, folder / name, address.before, address.after, read_index(address.task))
    elif name in EPISODE_FILES:
        operations.write_episodes(run, folder / name, address.episode_filter())
    else:
        return operations.export_file(run, name, folder, for_owner=is_owner)
    return folder / name
