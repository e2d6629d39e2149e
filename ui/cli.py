"""The `envlab` command: its list of subcommands, and how an error becomes a message and an exit status."""

import json
import os
import sys

import typer

from envs.core.errors import EnvlabError
from training import operations
from ui import terminal
from ui.commands import environments, results, run_control, sharing, studies

EXIT_ERROR = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130


def open_dashboard() -> None:
    """Open the dashboard. Gradio's own settings, such as GRADIO_SERVER_PORT, apply."""
    from ui.dashboard import launch  # Gradio takes seconds to load, and no other command needs it.

    launch()


app = typer.Typer(
    help="Check, play and train OpenEnv environments with GRPO, and prove the gain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("ui")(open_dashboard)
app.command("init")(environments.init)
app.command("serve")(environments.serve)
app.command("check")(environments.check)
app.command("train")(run_control.train)
app.command("eval")(run_control.evaluate)
app.command("study")(studies.study)
app.command("studies")(studies.studies)
app.command("compare")(results.compare)
app.command("leaderboard")(results.leaderboard)
app.command("runs")(results.runs)
app.command("show")(results.show)
app.command("episodes")(results.episodes)
app.command("stop")(run_control.stop)
app.command("resume")(run_control.resume)
app.command("join")(run_control.join)
app.command("publish")(sharing.publish)
app.command("export")(sharing.export)
app.command("deploy")(sharing.deploy)


@app.callback()
def before_any_command() -> None:
    operations.restore_runs()
    operations.restore_studies()


def main() -> None:
    """Runs the command. Whatever goes wrong, `--json` leaves only JSON on standard output."""
    try:
        status = app(standalone_mode=False)
    except EnvlabError as error:
        _fail(str(error), EXIT_ERROR)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except typer.Abort:
        _fail("Interrupted.", EXIT_INTERRUPTED)
    except Exception as error:
        # Typer's usage errors have no public base class.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message()} See `envlab --help`.".strip(), EXIT_USAGE)
    else:
        sys.exit(status or 0)


def _fail(message: str, status: int) -> None:
    terminal.err.print(message, style="red")
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    sys.exit(status)


if __name__ == "__main__":
    main()
