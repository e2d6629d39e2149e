"""Uploads a run's adapter to the Hub, with all that is needed to play it and to judge it."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CommitOperationAdd
from huggingface_hub.utils import disable_progress_bars

from envs.core.errors import EnvlabError
from envs.schema.space import ActionSpace
from training.models.adapters import FILES
from training.models.hub_client import create_repository, hub
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.reports.export import export
from training.reports.words import figures, headings, percent
from training.spec.settings import command
from training.store.database import EpisodeFilter
from training.store.report import Report
from training.store.run_store import RunStore

UNGRAMMARED_EPISODES = 16
USAGE = """\
```python
import json, runpy
from huggingface_hub import snapshot_download

folder = snapshot_download("{repository}")
act = runpy.run_path(f"{{folder}}/play.py")["load"](folder)
print(act(json.load(open(f"{{folder}}/play.json"))["example"]))
```"""


def upload_adapter(store: RunStore, repo: str, public: bool, measure: Callable[[RunStore], None]) -> str:
    """Returns the repository's address. One commit holds everything, so a failed upload can simply be repeated.

    `measure` stores the valid rate without the grammar. It is slow, so it is called once the Hub has given access.
    """
    run_id = store.id
    report = store.report()
    if report is None or not store.adapter.exists():
        raise EnvlabError(f"The run {run_id} has no evaluated adapter to publish. It is {store.state().status}.")
    with hub(f"create {repo}") as api:
        address = create_repository(api, repo, private=not public)
    measure(store)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in FILES:
            shutil.copy(store.adapter / name, folder)
        shutil.copy(store.folder / "eval_report.json", folder)
        shutil.copy(Path(__file__).with_name("play_snippet.py"), folder / "play.py")
        export(run_id, "report", folder)
        export(run_id, "spec", folder)
        (folder / "play.json").write_text(json.dumps(_how_to_play(store), indent=1, ensure_ascii=False), "utf-8")
        (folder / "README.md").write_text(_card(store, report, address.repo_id), "utf-8")
        with hub(f"upload to {repo}") as api, disable_progress_bars():
            files = [CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
            api.create_commit(address.repo_id, files, commit_message=f"Publish the envlab run {store.id}")
    return str(address)


def _how_to_play(store: RunStore) -> dict[str, Any]:
    spec, first = store.spec(), next(store.episodes(EpisodeFilter(phase="after"))).first_observation
    actions = ActionSpace(store.action_schema() or {}, spec.actions, first, store.state().guesses)
    form, options, opening = make_format(actions), dict(spec.prompt.template_options), []
    if form.toolbox:
        from training.models.loading import load_tokenizer
        from training.prompts.template import ChatTemplate

        template = ChatTemplate(load_tokenizer(spec.model), options, form.toolbox)
        options, opening = template.options, template.call_opening
    prompter = Prompter(store.state().goal, form.instructions, spec.prompt)
    return {
        "model": spec.model.name,
        "revision": spec.model.revision,
        "dtype": "bfloat16" if spec.model.precision == "bf16" else "float32",
        "system": prompter.system,
        "template_options": options,
        "example": prompter.render(first),
        "history_turns": spec.prompt.history,
        "schema": form.schema(actions.schema_at(first)),
        "choices_from_observation": {
            key: each for key, each in (actions.guessed | spec.actions.choices).items() if isinstance(each, str)
        },
        "call_opening": opening,
        "max_tokens": actions.budgets.turn,
    }


def _without_grammar(store: RunStore) -> str:
    episodes = min(UNGRAMMARED_EPISODES, store.spec().eval.episodes)
    rate = store.state().valid_without_grammar
    if rate is None:
        return "Its valid rate without the grammar could not be measured: the environment or the model was not at hand."
    return f"With the grammar off, {percent(rate)} of its actions were valid, in {episodes} held-out episodes."


def _inert(text: str) -> str:
    """Text from an environment, as a code span in which nothing is Markdown."""
    return f"`{' '.join(text.replace('`', ' ').replace('|', ' ').split())}`"


def _card(store: RunStore, report: Report, repository: str) -> str:
    spec = store.spec()
    front: dict[str, Any] = {
        "library_name": "peft",
        "pipeline_tag": "text-generation",
        "tags": ["envlab", "openenv", "grpo", "trl", "lora"],
    }
    if spec.model.revision:
        front["base_model"] = spec.model.name
    sides = [report.before, *(stage.after for stage in report.stages[:-1]), report.after, *report.baselines]
    header = ["Policy", *headings(report.success_threshold)]
    table = [header, ["---"] * len(header)]
    table += [[_inert(side.policy), *figures(side, report.success_threshold)] for side in sides if side]
    constrained = spec.actions.grammar and spec.actions.format != "text"
    lines = [
        f"---\n{yaml.safe_dump(front)}---",
        f"# {repository}",
        f"A LoRA adapter for {_inert(spec.model.name)}, trained with GRPO on {_inert(spec.env.source)} by envlab.",
        "## Evaluation",
        report.sentence,
        "\n".join(f"| {' | '.join(row)} |" for row in table),
        *(f"Caution: {_inert(caution)}" for caution in report.cautions),
        "`report.html` has the curves and replays, and `eval_report.json` every figure.",
        "## Use",
        "The adapter was trained with the prompt in `play.json`"
        + (f", and under the grammar of the schema there. {_without_grammar(store)}" if constrained else "."),
        USAGE.format(repository=repository),
        "## Training",
        f"`spec.toml` holds every setting. The run was made by {_inert(command(spec))}.",
    ]
    return "\n\n".join(lines) + "\n"
