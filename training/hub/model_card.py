"""The model card of a published adapter."""

from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData

from envs.schema.plain_reply import is_plain_reply
from training.reports import words
from training.spec.settings import command
from training.store.report import Report
from training.store.run_store import RunStore

TEMPLATE = Path(__file__).with_name("templates") / "model_card.md.jinja"


def model_card(store: RunStore, report: Report, repository: str, episodes_without_grammar: int) -> ModelCard:
    """The card: what was trained, how it scored beside the baselines, and how to run it."""
    spec = store.spec()
    metadata = ModelCardData(
        base_model=spec.model.name if spec.model.revision else None,  # Only a model on the Hub has a revision.
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["envlab", "openenv", "grpo", "trl", "lora"],
    )
    threshold = report.success_threshold
    summaries = [report.before, *(stage.after for stage in report.stages[:-1]), report.after, *report.baselines]
    return ModelCard.from_template(
        metadata,
        template_path=str(TEMPLATE),
        repository=repository,
        spec=spec,
        report=report,
        headings=["Policy", *words.headings(threshold)],
        rows=[[_code(summary.policy), *words.figures(summary, threshold)] for summary in summaries if summary],
        used_grammar=spec.actions.grammar
        and spec.actions.format != "text"
        and not is_plain_reply(store.action_schema() or {}),
        valid_rate=store.state().valid_without_grammar,
        episodes=episodes_without_grammar,
        command=command(spec),
        code=_code,
        percent=words.percent,
    )


def _code(text: str) -> str:
    """Untrusted text as a one-line code span, in which nothing is read as Markdown or ends a table's cell."""
    pieces = text.replace("`", " ").replace("|", " ").split()
    return f"`{' '.join(pieces)}`"
