"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from training import operations

ENV_HELP = "A bundled name, a URL, a Space, a server's folder, a table, file.py:Class or gymnasium:ID."
ENV_OR_SPEC_HELP = f"{ENV_HELP} Or a spec, as a .toml file."

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
EnvOption = Annotated[str | None, typer.Option("--env", help=ENV_HELP)]
SpecFile = Annotated[Path | None, typer.Argument(metavar="[SPEC.toml]", help="Settings, as TOML.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or name.")]
RunOrStudyId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or name, or a study's id.")]


def settings_from(env: str | None, sets: list[str] | None, spec: Path | None = None) -> dict[str, Any]:
    """The settings of a spec file, `--env` and `--set`, of which later ones win. `env` may name a spec file too."""
    if env is not None and env.endswith(".toml") and spec is None:
        spec = Path(env)
        env = None
    settings = operations.read_spec_file(spec) if spec else {}
    if env is not None:
        settings["env.source"] = env
    return settings | operations.read_assignments(sets or [])
