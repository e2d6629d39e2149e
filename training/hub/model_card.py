"""The model cards of a published adapter and of a merged model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from huggingface_hub import ModelCard, ModelCardData

from envs.core.errors import EnvlabError
from training.reports import words
from training.spec.settings import command
from training.store.report import Report
from training.store.run_store import RunStore

if TYPE_CHECKING:
    from training.models.merging import Merged

CARD = "README.md"
TEMPLATES = Path(__file__).with_name("templates")
TAGS = ["envlab", "openenv", "grpo", "trl"]
# A measurement is added before the last of these lines, and replaces the one that says it is missing.
NOT_MEASURED_LOCALLY = "- Under transformers: not measured.\n"
NOT_MEASURED_SERVED = "- At an OpenAI-compatible server: not measured.\n"
END_OF_MEASUREMENTS = "<!-- envlab eval adds its measurements above this line -->"


def model_card(store: RunStore, config: dict[str, Any], repository: str, episodes_without_grammar: int) -> ModelCard:
    """An adapter's card: what was trained, how it scored beside the baselines, and how to run it."""
    return _card(
        "model_card.md.jinja",
        store,
        config,
        ModelCardData(library_name="peft", tags=[*TAGS, "lora"]),
        title=repository,
        valid_rate=store.state().valid_without_grammar,
        episodes=episodes_without_grammar,
    )


def merged_model_card(store: RunStore, config: dict[str, Any], merged: "Merged") -> ModelCard:
    """A merged model's card. It says that the model itself is not measured, until `with_measurement` adds that."""
    return _card(
        "merged_model_card.md.jinja",
        store,
        config,
        ModelCardData(library_name="transformers", tags=TAGS),
        title=_code(store.state().name or store.id),
        merged=merged,
        measurements=NOT_MEASURED_LOCALLY + NOT_MEASURED_SERVED + END_OF_MEASUREMENTS,
    )


def with_measurement(card: str, engine: str, is_served: bool, report: Report) -> str:
    """The card with a line for the report, which compares the run with the merged model. All else stays."""
    before, end, after = card.rpartition(END_OF_MEASUREMENTS)
    if not end:
        raise EnvlabError(f"The card no longer has the line `{END_OF_MEASUREMENTS}`.")
    place = "At an OpenAI-compatible server" if is_served else "Under transformers"
    line = f"- {place} ({_code(engine)}). {report.sentence}"
    if report.paired:
        line += f" Episodes that scored the same: {report.ties} of {report.wins + report.ties + report.losses}."
    line += f" Valid actions: {words.percent(report.after.valid_rate)}.\n"
    return before.replace(NOT_MEASURED_SERVED if is_served else NOT_MEASURED_LOCALLY, "") + line + end + after


def _card(template: str, store: RunStore, config: dict[str, Any], metadata: ModelCardData, **values: Any) -> ModelCard:
    spec = store.spec()
    report = store.report()
    assert report is not None
    metadata.base_model = spec.model.name if spec.model.revision else None  # Only a model on the Hub has a revision.
    metadata.pipeline_tag = "text-generation"
    threshold = report.success_threshold
    summaries = [report.before, *(stage.after for stage in report.stages[:-1]), report.after, *report.baselines]
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES))
    text = templates.get_template(template).render(
        card_data=metadata.to_yaml(),
        spec=spec,
        config=config,
        report=report,
        headings=["Policy", *words.headings(threshold)],
        rows=[[_code(summary.policy), *words.figures(summary, threshold)] for summary in summaries if summary],
        used_grammar=config["schema"] is not None,
        command=command(spec),
        code=_code,
        percent=words.percent,
        **values,
    )
    return ModelCard(text)


def _code(text: str) -> str:
    """Untrusted text as a one-line code span, in which nothing is read as Markdown or ends a table's cell."""
    pieces = text.replace("`", " ").replace("|", " ").split()
    return f"`{' '.join(pieces)}`"
