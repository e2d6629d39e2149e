"""Commands that hand a run on: publish, export and deploy."""

from pathlib import Path
from typing import Annotated

import typer

import training
from training import operations
from ui import terminal
from ui.commands.options import AsJson, RunId


def publish(
    run: RunId,
    repo: Annotated[str, typer.Option(metavar="OWNER/NAME", help="The model repository, made if it is new.")],
    public: Annotated[bool, typer.Option("--public", help="Make a new repository public.")] = False,
    as_json: AsJson = False,
) -> None:
    """Upload a run's adapter, model card and report to the Hub."""
    _print_url(training.publish(run, repo, public), as_json)


def export(
    run: RunId,
    kind: Annotated[str, typer.Option("--as", help=f"One of: {', '.join(operations.export_files())}.")] = "report",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A folder, or a file with the format's ending.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run as an offline report, pictures, episodes, steps, a spec, a TRL script, a submission, or a model."""
    paths = training.export(run, kind, out)
    warning = operations.script_warning(run) if kind == "script" else None
    if warning:
        terminal.err.print(warning, style="yellow")
    for caution in operations.model_cautions(paths) if kind == "model" else []:
        terminal.err.print(caution, style="yellow")
    if as_json:
        terminal.print_json({"files": paths})
    else:
        print(*paths, sep="\n")


def deploy(
    space: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The Space, made if it is new.")],
    env: Annotated[
        str | None, typer.Option(help="The environment or spec file to feature, which visitors may check and play.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="The run whose verdict visitors land on.")] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Add vLLM and bitsandbytes to its requirements.")] = False,
    static: Annotated[bool, typer.Option("--static", help="Publish only the run's report.")] = False,
    private: Annotated[bool, typer.Option("--private", help="Make a new Space private.")] = False,
    as_json: AsJson = False,
) -> None:
    """Create or update a Hugging Face Space with the dashboard."""
    _print_url(training.deploy(space, env, run, gpu, static, private), as_json)


def _print_url(url: str, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"url": url})
    else:
        print(url)
