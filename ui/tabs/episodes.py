"""The Episodes tab: what did the model do?"""

from envs.core.errors import EnvlabError
from training import operations
from ui import downloads
from ui.address import FILTERS, read_index
from ui.panels import View, render, run_version
from ui.visit import Visit

PAGE_SIZE = 16
DEFAULT_ORDER = "newest"


def heading(visit: Visit) -> str:
    return render("heading.html", about=operations.describe_run(visit.run))


def families(visit: Visit) -> str:
    return render("families.html", families=operations.task_families(visit.run), picked=visit.address.family)


def listing(visit: Visit) -> str:
    """One page of the episodes that match the filters."""
    if not operations.run_exists(visit.address.run):
        return ""  # The heading says so.
    address = visit.address
    wanted = address.episode_filter()
    order = address.order if address.order in operations.EPISODE_ORDERS else DEFAULT_ORDER
    skip = read_index(address.skip) or 0
    page = operations.list_episodes(visit.run, wanted, order, skip, PAGE_SIZE)
    return render(
        "listing.html",
        rows=page.rows,
        total=page.total,
        skip=skip,
        size=PAGE_SIZE,
        opened=read_index(address.episode),
        logged_steps=operations.logged_steps(visit.run) if wanted.step is not None and not page.total else None,
        links=downloads.episode_links(visit),
    )


def detail(visit: Visit) -> str:
    """An episode turn by turn, under the others of its group."""
    if not visit.address.episode or not operations.run_exists(visit.address.run):
        return ""
    number = read_index(visit.address.episode)
    found = None if number is None else operations.get_episode(visit.run, number)
    if found is None:
        raise EnvlabError(f"This run has no episode {visit.address.episode[:20]}.")
    return render("episode.html", detail=found, meanings=operations.get_reward_meanings(visit.run))


def mix(visit: Visit) -> str:
    steps = operations.get_steps(visit.run)
    return render("mix.html", steps=steps, trends=operations.sequence_trends(steps))


def _listing_version(visit: Visit) -> object:
    has_run = operations.run_exists(visit.address.run)
    return has_run and run_version(visit), visit.address.query(*FILTERS, "order", "skip", "episode")


def _detail_version(visit: Visit) -> object:
    return operations.run_exists(visit.address.run), visit.address.query("run", "episode")


VIEWS = {
    "heading": View(heading),
    "families": View(families, lambda visit: (run_version(visit), visit.address.family), explains_errors=False),
    "episode": View(detail, _detail_version),
    "episode-list": View(listing, _listing_version),
    "mix": View(mix, run_version, explains_errors=False),
}
