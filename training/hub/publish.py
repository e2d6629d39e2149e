"""Uploads a run's adapter to the Hub, with all that is needed to play it and to judge it."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import CommitOperationAdd
from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from training.hub.model_card import CARD, model_card
from training.hub.play_files import play_config, write_play_files
from training.models.adapters import FILES
from training.models.hub_client import REPOSITORY_ID, create_repository, hub
from training.reports.pages import report_page
from training.spec.settings import to_toml
from training.store.run_store import RunStore

UNGRAMMARED_EPISODES = 16  # the most episodes in which the valid rate is measured without the grammar


def require_publishable(repo: str) -> None:
    """Raises now for what would keep a run from publishing at its end, as far as that shows without an upload."""
    if not REPOSITORY_ID.fullmatch(repo):
        raise EnvlabError(f"Give `publish.repo` as owner/name, not {repo}.")
    with hub(f"publish to {repo}") as api:
        api.whoami()


def upload_adapter(store: RunStore, repo: str, public: bool, measure: Callable[[RunStore], None]) -> str:
    """Uploads the adapter, and returns the repository's address. It is one commit, so a failed upload can be repeated.

    `measure` stores the valid rate without the grammar. It is slow, so it is called only once the Hub has given access.
    """
    if store.report() is None or not store.adapter.exists():
        raise EnvlabError(f"The run {store.id} has no evaluated adapter to publish. It is {store.state().status}.")
    with hub(f"create {repo}") as api:
        address = create_repository(api, repo, private=not public)
    measure(store)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_files(store, address.repo_id, folder)
        with hub(f"upload to {repo}") as api, disable_progress_bars():
            operations = [CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
            api.create_commit(address.repo_id, operations, commit_message=f"Publish the envlab run {store.id}")
    with suppress(EnvlabError):  # A read-only run is published all the same.
        store.update(published=str(address))
    return str(address)


def _write_files(store: RunStore, repository: str, folder: Path) -> None:
    for name in FILES:
        shutil.copy(store.adapter / name, folder)
    shutil.copy(store.folder / "eval_report.json", folder)
    (folder / "report.html").write_text(report_page(store), "utf-8")
    (folder / "spec.toml").write_text(to_toml(store.spec()), "utf-8")
    config = play_config(store)
    write_play_files(folder, config)
    episodes = min(UNGRAMMARED_EPISODES, store.spec().eval.episodes)
    model_card(store, config, repository, episodes).save(folder / CARD)
