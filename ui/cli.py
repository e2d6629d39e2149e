"""The `envlab` command."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from pydantic_core import to_json

import training
from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.records import Phase
from envs.health.checks import NOTICE
from envs.health.report import Health
from training.pipeline.probe import check_stream
from training.pipeline.processes import read_config, start_processes
from training.reports.export import FORMATS
from training.reports.script import tool_calling_warning
from training.spec.settings import read_assignments, read_toml
from training.store import storage
from training.store.home import open_run
from training.store.records import Run
from ui import terminal

app = typer.Typer(
    help="Check, play and train OpenEnv environments with GRPO, and prove the gain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
ENV_HELP = "A bundled name, a URL, a Space, or a folder with an OpenEnv server."
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
EnvOption = Annotated[str | None, typer.Option("--env", help=ENV_HELP)]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]


def _emit(value: Any) -> None:
    print(to_json(value, inf_nan_mode="null").decode())


def _layers(env: str | None, sets: list[str] | None) -> list[dict[str, Any]]:
    return [{} if env is None else {"env.source": env}, read_assignments(sets or [])]


def _show(run: Run, as_json: bool) -> None:
    (_emit if as_json else terminal.print_run)(run)


def _finish(run: Run, as_json: bool, detach: bool = False) -> None:
    if not detach:
        terminal.err.print(f"Run {run.id}")
        run = terminal.follow(run.id)
    _show(run, as_json)
    if as_json and run.error:
        terminal.err.print(run.error)
    if not detach and run.status != "done":
        raise typer.Exit(1)


@app.command()
def ui() -> None:
    """Open the dashboard. Gradio's own settings, such as GRADIO_SERVER_PORT, apply."""
    from ui.dashboard import launch

    launch()


@app.command()
def serve(
    env: Annotated[str, typer.Argument(help=f"One of: {', '.join(bundled.NAMES)}.")],
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: str = "127.0.0.1",
    sets: Sets = None,
) -> None:
    """Serve a bundled environment as an OpenEnv server. `env.data` and `env.judge` apply."""
    kind = bundled.load(training.make_spec(*_layers(env, sets)).env)
    import uvicorn

    from envs.bundled.base import create_app

    uvicorn.run(create_app(kind), host=host, port=port, access_log=False)


@app.command()
def check(env: Annotated[str, typer.Argument(help=ENV_HELP)], sets: Sets = None, as_json: AsJson = False) -> None:
    """Check whether an environment is sound. Exits with 1 if a check fails."""
    spec, health = training.make_spec(*_layers(env, sets)), Health()
    terminal.err.print(NOTICE, style="dim")
    said: set[str] = set()

    def notify(message: str) -> None:
        if message not in said:
            said.add(message)
            terminal.err.print(message)

    for latest in check_stream(spec, notify=notify):
        for row in [] if as_json else latest.checks[len(health.checks) :]:
            terminal.print_check(row)
        health = latest
    if as_json:
        _emit(health)
    else:
        terminal.print_assumptions(health)
        terminal.out.print(health.summary, style="bold")
    raise typer.Exit(int(health.failed))


@app.command()
def train(
    spec: Annotated[Path | None, typer.Argument(metavar="[SPEC.toml]", help="Settings, as TOML.")] = None,
    env: EnvOption = None,
    sets: Sets = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once; the run goes on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Evaluate, train, and evaluate again on the same held-out tasks."""
    settings = training.make_spec(read_toml(spec) if spec else {}, *_layers(env, sets))
    _finish(training.train(settings), as_json, detach)


@app.command("eval")
def evaluate(
    policy: Annotated[str, typer.Option(help="random, blind, oracle, a model, RUN, RUN@STEP, or an endpoint's URL.")],
    env: EnvOption = None,
    sets: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a policy on the held-out tasks, and store that as a run."""
    _finish(training.evaluate(policy, *_layers(env, sets)), as_json)


@app.command()
def compare(
    before: Annotated[str, typer.Argument(metavar="RUN", help="RUN, RUN:before, RUN:blind or RUN@STEP.")],
    after: Annotated[str, typer.Argument(metavar="RUN", help="What to compare it with.")],
    as_json: AsJson = False,
) -> None:
    """Compare two runs' final evaluations."""
    (_emit if as_json else terminal.print_report)(training.compare(before, after))


@app.command()
def runs(as_json: AsJson = False) -> None:
    """List the runs, newest first."""
    (_emit if as_json else terminal.print_runs)(training.list_runs())


@app.command()
def show(run: RunId, as_json: AsJson = False) -> None:
    """Show one run."""
    _show(training.get_run(run), as_json)


@app.command()
def episodes(
    run: RunId,
    phase: Annotated[str | None, typer.Option(help=f"One of: {', '.join(get_args(Phase))}.")] = None,
    step: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Print a run's logged episodes; with --json, one a line."""
    if phase not in (None, *get_args(Phase)):
        raise EnvlabError(f"There is no phase `{phase}`. The phases are: {', '.join(get_args(Phase))}.")
    for episode in training.episodes(run, phase, step):
        (_emit if as_json else terminal.print_episode)(episode)


@app.command()
def stop(run: RunId, as_json: AsJson = False) -> None:
    """Stop a run at a checkpoint."""
    _show(training.wait(training.stop(run).id), as_json)


@app.command()
def resume(run: RunId, sets: Sets = None, as_json: AsJson = False) -> None:
    """Go on with a stopped or failed run, from its last checkpoint. --set may change its use of the machine."""
    _finish(training.resume(run, read_assignments(sets or [])), as_json)


@app.command()
def join(config: Annotated[Path, typer.Argument(help="Accelerate's config file for this machine.")]) -> None:
    """Lend this machine to a run that has started on machine 0."""
    if not read_config(str(config)).get("machine_rank"):
        raise EnvlabError(f"{config} is for machine 0. There, give it to a run as `train.accelerate_config`.")
    raise typer.Exit(start_processes(str(config)).wait())


@app.command()
def publish(
    run: RunId,
    repo: Annotated[str, typer.Option(metavar="OWNER/NAME", help="The model repository, made if it is new.")],
    public: Annotated[bool, typer.Option("--public", help="Make a new repository public.")] = False,
    as_json: AsJson = False,
) -> None:
    """Upload a run's adapter, model card and report to the Hub."""
    url = training.publish(run, repo, public)
    _emit({"url": url}) if as_json else print(url)


@app.command()
def export(
    run: RunId,
    kind: Annotated[str, typer.Option("--as", help=f"One of: {', '.join(FORMATS)}.")] = "report",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A folder, or a file with the format's ending.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run as an offline report, pictures, episodes, steps, a spec or a TRL script."""
    paths = training.export(run, kind, out)
    if kind == "script" and (warning := tool_calling_warning(open_run(run).spec())):
        terminal.err.print(warning, style="yellow")
    _emit({"files": paths}) if as_json else print(*paths, sep="\n")


@app.command()
def deploy(
    space: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The Space, made if it is new.")],
    env: Annotated[
        str | None, typer.Option(help="The environment to feature, which visitors may check and play.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="The run whose verdict visitors land on.")] = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Add vLLM and bitsandbytes to its requirements.")] = False,
    static: Annotated[bool, typer.Option("--static", help="Publish only the run's report.")] = False,
    private: Annotated[bool, typer.Option("--private", help="Make a new Space private.")] = False,
    as_json: AsJson = False,
) -> None:
    """Create or update a Hugging Face Space with the dashboard."""
    url = training.deploy(space, env, run, gpu, static, private)
    _emit({"url": url}) if as_json else print(url)


@app.callback()
def restore_runs() -> None:
    storage.restore()


def main() -> None:
    """Runs the command. Whatever goes wrong, `--json` leaves only JSON on standard output."""
    try:
        status = app(standalone_mode=False)
    except EnvlabError as error:
        _fail(str(error), 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except typer.Abort:
        _fail("Interrupted.", 130)
    except Exception as error:
        # Typer's usage errors have no public base class.
        if not hasattr(error, "format_message"):
            raise
        _fail(f"{error.format_message()} See `envlab --help`.".strip(), 2)
    else:
        sys.exit(status or 0)


def _fail(message: str, status: int) -> None:
    terminal.err.print(message, style="red")
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))
    sys.exit(status)


if __name__ == "__main__":
    main()
