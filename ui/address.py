"""The page's one state. It is kept in the query of its address, and every panel and download is drawn from it."""

from pathlib import Path
from urllib.parse import urlencode

from pydantic import BaseModel

from envs.core.errors import EnvlabError
from training import operations
from ui import hosting

MAX_STEP = 2**31  # Both keep what the user types within SQLite's integers.
MAX_DIGITS = 15
FILTERS = ("phase", "step", "text", "sequence", "task_name", "family", "end_reason", "min_score", "max_score")


class Address(BaseModel):
    """Each field is text as it stands in the query, which anyone may have written. Empty means the default."""

    tab: str = ""
    env: str = ""
    run: str = ""
    # Compare. The two sides are references to evaluations, and are the run's own unless they are named.
    before: str = ""
    after: str = ""
    task: str = ""
    show: str = ""  # which tasks are listed
    price: str = ""
    # Episodes.
    episode: str = ""
    phase: str = ""
    step: str = ""
    text: str = ""
    sequence: str = ""
    task_name: str = ""
    family: str = ""
    end_reason: str = ""
    min_score: str = ""
    max_score: str = ""
    order: str = ""
    skip: str = ""
    # Runs.
    ticked: str = ""  # ids, with commas between them
    study: str = ""

    def query(self, *names: str) -> str:
        """These fields as a query, for a download that follows the page."""
        return urlencode({name: getattr(self, name) for name in names if getattr(self, name)})

    def episode_filter(self) -> operations.EpisodeFilter:
        step = read_number(self.step, "The step")
        return operations.EpisodeFilter(
            phase=self.phase or None,
            step=None if step is None else int(min(max(-1, step), MAX_STEP)),
            family=self.family or None,
            end_reason=self.end_reason or None,
            min_score=read_number(self.min_score, "The lowest score"),
            max_score=read_number(self.max_score, "The highest score"),
            task=self.task_name.strip(),
            text=self.text.strip(),
            sequence=self.sequence.strip(),
        )


def read_index(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= MAX_DIGITS else None


def read_number(text: str, name: str) -> float | None:
    if not text.strip():
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise EnvlabError(f"{name} must be a number, not {text!r}.") from None


def completed(address: Address, is_owner: bool) -> Address:
    """Fills in what the address leaves open, so that the environment and the run go together.

    A run brings its environment, and an environment its newest run. A run that is gone stays named, to say so.
    """
    listed = hosting.listed_environments()
    env, run = address.env.strip(), address.run or operations.run_of(address.after)
    if not is_owner and env not in listed:
        env = ""
    if not run and env:
        run = operations.newest_run(env) if is_owner else _run_for_visitors(env)
    elif not run:
        run = operations.newest_run() if is_owner else hosting.featured_run() or operations.EXAMPLE_ID
    source = operations.source_of(run)
    env = env or (source if is_owner else _as_listed(source)) or listed[0]
    tab = address.tab or ("train" if not run or operations.is_unfinished(run) else "compare")
    return address.model_copy(update={"tab": tab, "env": env, "run": run})


def _run_for_visitors(env: str) -> str:
    featured = hosting.featured_run() or ""
    return featured if _as_listed(operations.source_of(featured)) == env else operations.newest_run(env)


def _as_listed(source: str) -> str:
    """The listed environment that a run's source is. A deployed folder has another path than it had in the run."""
    return next((env for env in hosting.listed_environments() if source and Path(env).name == Path(source).name), "")
