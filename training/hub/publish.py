"""Uploads a run's adapter to the Hub, with all that is needed to play it and to judge it."""

import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd
from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from envs.schema.space import ActionSpace
from training.hub.model_card import model_card
from training.models.adapters import FILES
from training.models.hub_client import REPOSITORY_ID, create_repository, hub
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.reports.pages import report_page
from training.spec.settings import to_toml
from training.store.database import EpisodeFilter
from training.store.report import Report
from training.store.run_store import RunStore

UNGRAMMARED_EPISODES = 16  # the most episodes in which the valid rate is measured without the grammar
PLAY_SCRIPT = Path(__file__).with_name("play_snippet.py")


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
    report = store.report()
    if report is None or not store.adapter.exists():
        raise EnvlabError(f"The run {store.id} has no evaluated adapter to publish. It is {store.state().status}.")
    with hub(f"create {repo}") as api:
        address = create_repository(api, repo, private=not public)
    measure(store)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_files(store, report, address.repo_id, folder)
        with hub(f"upload to {repo}") as api, disable_progress_bars():
            operations = [CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
            api.create_commit(address.repo_id, operations, commit_message=f"Publish the envlab run {store.id}")
    with suppress(EnvlabError):  # A read-only run is published all the same.
        store.update(published=str(address))
    return str(address)


def _write_files(store: RunStore, report: Report, repository: str, folder: Path) -> None:
    for name in FILES:
        shutil.copy(store.adapter / name, folder)
    shutil.copy(store.folder / "eval_report.json", folder)
    (folder / "report.html").write_text(report_page(store), "utf-8")
    (folder / "spec.toml").write_text(to_toml(store.spec()), "utf-8")
    shutil.copy(PLAY_SCRIPT, folder / "play.py")
    (folder / "play.json").write_text(json.dumps(_play_config(store), indent=1, ensure_ascii=False), "utf-8")
    episodes = min(UNGRAMMARED_EPISODES, store.spec().eval.episodes)
    model_card(store, report, repository, episodes).save(folder / "README.md")


def _play_config(store: RunStore) -> dict[str, Any]:
    """The content of `play.json`: the prompt and the grammar as they were in training, for `play.py` to read."""
    spec = store.spec()
    state = store.state()
    observation = next(store.episodes(EpisodeFilter(phase="after"))).first_observation
    actions = ActionSpace(store.action_schema() or {}, spec.actions, observation, state.guesses)
    action_format = make_format(actions)

    template_options = dict(spec.prompt.template_options)
    call_opening: list[int] = []
    thinking = None
    if action_format.toolbox or spec.actions.think_tokens:
        # Loading imports torch, which `import training` must not.
        from training.models.loading import load_tokenizer
        from training.prompts.template import ChatTemplate
        from training.prompts.thinking import Thinking

        template = ChatTemplate(load_tokenizer(spec.model), template_options, action_format.toolbox)
        template_options = template.options
        call_opening = template.call_opening
        thinking = Thinking.of(template) if spec.actions.think_tokens else None
    instructions = thinking.told(action_format.instructions) if thinking else action_format.instructions
    prompter = Prompter(state.goal, instructions, spec.prompt, shown_field=state.shown_field)

    choices = actions.guessed | spec.actions.choices
    return {
        "model": spec.model.name,
        "revision": spec.model.revision,
        "dtype": "bfloat16" if spec.model.precision == "bf16" else "float32",
        "system": prompter.conversation([], observation).system,
        "template_options": template_options,
        "example": prompter.render(observation),
        "history_turns": spec.prompt.history,
        "schema": action_format.schema(actions.schema_at(observation)),
        "choices_from_observation": {field: path for field, path in choices.items() if isinstance(path, str)},
        "call_opening": call_opening,
        "thinking": thinking and asdict(thinking) | {"max_tokens": spec.actions.think_tokens},
        "max_tokens": actions.budgets.turn,
    }
