"""Creates or updates a Space: the whole dashboard, or one run's report as a static page."""

import json
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, SpaceCard, SpaceCardData
from huggingface_hub.utils import disable_progress_bars

from envs import bundled
from envs.core.errors import EnvlabError
from envs.core.spec import EnvSpec
from envs.sources.address import read_source
from envs.user_code.files import visible_files
from training.hub.distribution import PACKAGE_NAMES, PACKAGES, own_files, requirements
from training.hub.quote import is_local
from training.hub.shipping import Cargo, unpacked
from training.models.hub_client import REPOSITORY_ID, PaymentRequired, create_repository, hub
from training.reports.pages import report_page
from training.spec.run_spec import RunSpec
from training.spec.settings import make_spec, overrides
from training.spec.spec_file import read_spec_file
from training.store import storage
from training.store.example import EXAMPLE_ID
from training.store.home import open_run

FEATURED = "featured"  # the Space's folder for the run that visitors see first
ENVIRONMENT_FOLDER = "environment"
DEPLOYED_SETTINGS = f"{ENVIRONMENT_FOLDER}/settings.json"
# A deployment deletes outdated files in these folders, and nowhere else.
OWN_FOLDERS = tuple(f"{name}/" for name in (*PACKAGE_NAMES, ENVIRONMENT_FOLDER, FEATURED))
NEW_SPACE_FILES = {".gitattributes", "README.md", "index.html", "style.css"}
CARD_TEMPLATE = Path(__file__).with_name("templates") / "space_card.md.jinja"
SHORT_DESCRIPTION = "Check, play and train OpenEnv environments with GRPO"
APP = """\
from ui.dashboard import launch

if __name__ == "__main__":
    launch()
"""

Files = dict[str, Path | bytes]


@dataclass(frozen=True)
class Deployment:
    """What goes into a Space."""

    sdk: Literal["gradio", "static"]
    files: Files
    variables: dict[str, str] = field(default_factory=dict)


def deploy(
    space: str,
    env: str | None = None,
    run: str | None = None,
    gpu: bool = False,
    static: bool = False,
    private: bool = False,
) -> str:
    """Deploys the dashboard as the Space `owner/name`, and returns its address.

    The dashboard opens on the environment `env` and the run `run`. With `static`, the Space is only that run's report.
    No hardware is rented: `gpu` only adds what a GPU needs to the requirements.
    """
    if not REPOSITORY_ID.fullmatch(space):
        raise EnvlabError(f"Name the Space as owner/name, not {space}.")
    if static and not run:
        raise EnvlabError("A static Space shows one run's report. Name the run with --run.")
    if run and open_run(run).report() is None:
        raise EnvlabError(f"The run {run} has no verdict to feature: it is {open_run(run).state().status}.")
    with tempfile.TemporaryDirectory() as scratch:
        deployment = _static_report(run) if static and run else _dashboard(env, run, gpu, Path(scratch))
        try:
            address = _upload(space, deployment, private)
        except PaymentRequired as error:
            if static:
                raise
            command = f"envlab deploy {space} --run {run or 'RUN'} --static{' --private' if private else ''}"
            raise PaymentRequired(f"{error} A static Space with a run's report is free: {command}") from error
    if run:
        with suppress(EnvlabError):  # A read-only run is featured all the same.
            open_run(run).update(deployed=address)
    return address


def _upload(space: str, deployment: Deployment, private: bool) -> str:
    with hub(f"deploy {space}") as api, disable_progress_bars():
        address = create_repository(api, space, private, repo_type="space", space_sdk=deployment.sdk)
        present = api.list_repo_files(space, repo_type="space")
        _require_new_or_envlab(space, present)
        if deployment.sdk == "gradio":
            variables = deployment.variables | {"ENVLAB_OWNERS": _owners(api, space)}
            for name, value in variables.items():
                api.add_space_variable(space, name, value)
        outdated = [name for name in present if name.startswith(OWN_FOLDERS) and name not in deployment.files]
        additions = [CommitOperationAdd(name, content) for name, content in deployment.files.items()]
        deletions = [CommitOperationDelete(name) for name in outdated]
        api.create_commit(space, [*additions, *deletions], commit_message="Deploy envlab", repo_type="space")
    return str(address)


def _require_new_or_envlab(space: str, present: list[str]) -> None:
    """Refuses to overwrite a Space that holds another application."""
    others = sorted(set(present) - NEW_SPACE_FILES)
    if others and "ui/dashboard.py" not in present:
        raise EnvlabError(f"The Space {space} holds something else, such as {others[0]}. Name a new one.")


def _owners(api: HfApi, space: str) -> str:
    """The earlier owners and whoever deploys now, who thereby owns an organisation's Space too."""
    variable = api.get_space_variables(space).get("ENVLAB_OWNERS")
    earlier = variable.value.split(",") if variable else []
    return ",".join(dict.fromkeys([*earlier, api.whoami()["name"]]))


def front_matter() -> dict[str, Any]:
    """The configuration of the dashboard's Space, as it stands at the top of its README."""
    return {
        "title": "envlab",
        "sdk": "gradio",
        "sdk_version": metadata.version("gradio"),
        "python_version": "3.11",
        "app_file": "app.py",
        "hf_oauth": True,
        "short_description": SHORT_DESCRIPTION,
    }


def _readme(card_data: SpaceCardData, text: str) -> bytes:
    return SpaceCard.from_template(card_data, template_path=str(CARD_TEMPLATE), text=text).content.encode()


def _static_report(run: str) -> Deployment:
    page = report_page(open_run(run)).encode()
    card_data = SpaceCardData(title="envlab report", sdk="static", app_file="index.html")
    readme = _readme(card_data, "The report of a GRPO run, made by envlab.")
    return Deployment("static", {"index.html": page, "README.md": readme})


def _dashboard(env: str | None, run: str | None, gpu: bool, scratch: Path) -> Deployment:
    files: Files = {
        **own_files(),
        "app.py": APP.encode(),
        "README.md": _readme(SpaceCardData(**front_matter()), f"{SHORT_DESCRIPTION}, and prove the gain."),
        "requirements.txt": requirements(gpu).encode(),
        "packages.txt": b"bubblewrap\n",
    }
    spec = _spec_to_deploy(env or EnvSpec().source, run)
    source = read_source(spec.env.source)
    if source.direct_url and is_local(source.direct_url):
        raise EnvlabError(f"A Space cannot reach {source.name}. Give the server's folder, or its own Space.")
    source.check_files()
    cargo = Cargo(ENVIRONMENT_FOLDER)
    cargo.add_environment(spec)
    files |= cargo.files
    if requirements_of_code := [file for name, file in cargo.files.items() if _is_requirements(name)]:
        files["requirements.txt"] = b"\n".join([requirements(gpu).encode(), *map(_content, requirements_of_code)])
    settings = {key: value for key, value in overrides(spec).items() if is_for_play(key)} | cargo.settings
    source_in_space = f"./{settings.pop('env.source')}" if "env.source" in settings else source.name
    if settings:
        files[DEPLOYED_SETTINGS] = json.dumps({source_in_space: settings}).encode()
    if run and run != EXAMPLE_ID:
        storage.save(open_run(run), scratch, with_checkpoint=False)
        files |= _files_of(scratch, FEATURED)
    return Deployment("gradio", files, {"ENVLAB_ENVS": source_in_space, "ENVLAB_RUN": run or EXAMPLE_ID})


def _spec_to_deploy(env: str, run: str | None) -> RunSpec:
    """That of a spec file, or of the featured run if it played this environment. Else the environment's defaults."""
    if env.endswith(".toml"):
        return make_spec(read_spec_file(Path(env)))
    source = read_source(env).name
    spec = open_run(run).spec() if run else None
    if spec and spec.env.source == source and source not in bundled.NAMES:
        return spec
    return make_spec({"env.source": source})


def is_for_play(key: str) -> bool:
    """Whether a setting says how an environment is played, and holds on another machine."""
    return key.startswith(("env.", "actions.", "reward.", "prompt.")) and key not in ("env.python", "prompt.history")


def deployed_settings(source: str) -> dict[str, Any]:
    """In a Space, the settings that `deploy` shipped for this environment."""
    path = PACKAGES / DEPLOYED_SETTINGS
    settings = json.loads(path.read_text("utf-8")).get(source, {}) if path.exists() else {}
    return unpacked(settings, ENVIRONMENT_FOLDER, PACKAGES)


def _is_requirements(name: str) -> bool:
    return re.fullmatch(rf"{ENVIRONMENT_FOLDER}/\d+/requirements\.txt", name) is not None


def _content(file: Path | bytes) -> bytes:
    return file.read_bytes() if isinstance(file, Path) else file


def _files_of(folder: Path, destination: str) -> Files:
    """The folder's files, by their paths under `destination` in the Space."""
    return {f"{destination}/{file.relative_to(folder).as_posix()}": file for file in visible_files(folder)}
