"""Commands on an environment: init, serve and check."""

import functools
import shlex
from pathlib import Path
from typing import Annotated

import typer

import training
from envs.health.report import TITLES
from training import operations
from ui import terminal
from ui.commands.options import ENV_OR_SPEC_HELP, AsJson, Sets, settings_from


def init(
    name: Annotated[Path, typer.Argument(metavar="NAME", help="The new folder.")], as_json: AsJson = False
) -> None:
    """Write a small, sound OpenEnv environment to edit."""
    files = operations.init_environment(name)
    if as_json:
        terminal.print_json({"files": files})
    else:
        spec = shlex.quote(str(name / "spec.toml"))
        terminal.out.print(f"Wrote {name}. Next:\n  envlab check {spec}\n  envlab train {spec}")


def serve(
    env: Annotated[str, typer.Argument(help=ENV_OR_SPEC_HELP)],
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: str = "127.0.0.1",
    sets: Sets = None,
) -> None:
    """Serve an environment as a standard OpenEnv server."""
    operations.serve_environment(training.make_spec(settings_from(env, sets)), host, port)


def check(
    env: Annotated[str, typer.Argument(help=ENV_OR_SPEC_HELP)],
    sets: Sets = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check whether an environment is sound, and search it for reward exploits. Exits with 1 if a check fails."""
    spec = training.make_spec(settings_from(env, sets))
    terminal.err.print(operations.check_notice(spec.check.search), style="dim")

    @functools.cache
    def print_once(message: str) -> None:
        terminal.err.print(message)

    with terminal.progress_line("Connecting.") as show:
        for health in operations.check_stream(spec, notify=print_once):
            show(health.progress or f"Checking: {len(health.checks)} of {len(TITLES)} done.", bool(health.progress))
    terminal.print_as(as_json, health, terminal.print_health)
    if health.failed or (strict and not health.sound):
        raise typer.Exit(1)
