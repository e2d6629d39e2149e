"""The arguments and options that several commands take."""

from typing import Annotated, Any

import typer

from training import operations

ENV_HELP = "A bundled name, a URL, a Space, or a folder with an OpenEnv server."

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
EnvOption = Annotated[str | None, typer.Option("--env", help=ENV_HELP)]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]


def settings_from(env: str | None, sets: list[str] | None) -> dict[str, Any]:
    """The settings that `--env` and `--set` give. `--set` wins."""
    settings: dict[str, Any] = {} if env is None else {"env.source": env}
    return settings | operations.read_assignments(sets or [])
