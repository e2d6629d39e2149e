"""Turns a POLICY, as the user names it, into a `Policy`."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from envs.core.chat import Endpoint
from envs.core.errors import EnvlabError
from envs.core.policy import Policy
from envs.core.session import NO_ORACLE
from envs.play.baselines import Oracle, RandomPolicy
from envs.play.environment import Environment
from envs.play.function_policy import FunctionPolicy
from envs.sources.address import read_source
from envs.sources.connect import user_process
from envs.user_code.reference import Reference
from training.evaluation.held_out import find_blind
from training.models.adapters import adapter_folder
from training.models.files import find_model
from training.pipeline.exported_policy import ExportedModel, ExportedPolicy
from training.prompts.prompt import SYSTEM_WITHOUT_ACTIONS
from training.sampling.endpoint import EndpointPolicy
from training.spec.run_spec import RunSpec
from training.spec.settings import flatten, make_spec
from training.store.home import is_run, open_run
from training.store.run_store import RunStore

if TYPE_CHECKING:
    from training.sampling.local_policy import LocalPolicy

MODEL_FREE = ("random", "blind", "oracle")
# The settings of a run that its adapter keeps in another environment.
ADAPTER_SETTINGS = ("model.", "prompt.history", "train.credit")


@dataclass(frozen=True)
class PolicyName:
    """A POLICY: one of `MODEL_FREE`, an endpoint, `file.py:function`, a model, a run, `RUN@STEP`, or a client."""

    text: str

    @property
    def is_endpoint(self) -> bool:
        return self.text.startswith(("http://", "https://"))

    @property
    def is_local_model(self) -> bool:
        return self.text not in MODEL_FREE and not (self.is_endpoint or self.function or self.exported)

    @property
    def loads_model(self) -> bool:
        return self.exported.url is None if self.exported else self.is_local_model

    @property
    def exported(self) -> ExportedModel | None:
        return ExportedModel.read(self.text)

    @property
    def function(self) -> Reference | None:
        reference = Reference.read(self.text)
        return reference if reference and not self.run else None

    @property
    def lasting(self) -> str:
        """The spelling that a run stores, which holds from any folder and after a run is renamed."""
        if store := self.run:
            return store.id + "".join(re.findall(r"@\d+$", self.text))
        return str(self.exported or self.function or self.text)

    @property
    def run(self) -> RunStore | None:
        """The run that it names, if any."""
        run_id = re.sub(r"@\d+$", "", self.text)
        if self.text not in MODEL_FREE and is_run(run_id):
            return open_run(run_id)
        return None

    def adapter(self, spec: RunSpec) -> Path | None:
        """The folder of the run's adapter or checkpoint if it names a run, else that of the spec's adapter."""
        reference = self.text if self.run else spec.model.adapter
        return adapter_folder(reference) if reference else None


def policy_spec(policy: str, *layers: Mapping[str, Any]) -> RunSpec:
    """The spec to play a policy with. Raises `EnvlabError` if there is no such policy, and loads no model."""
    name = PolicyName(policy)
    if name.exported:
        return name.exported.spec(*layers)
    spec = make_spec(*layers)
    if store := name.run:
        name.adapter(spec)  # Raises if the run has no such adapter.
        names_source = any("env.source" in layer or "source" in layer.get("env", ()) for layer in layers)
        source = read_source(spec.env.source).name if names_source else None
        return make_spec(_settings_of_run(store, source), *layers)
    if name.is_local_model:
        try:
            model = find_model(spec.model.model_copy(update={"name": policy}))
        except EnvlabError as error:
            raise EnvlabError(
                f"{error} A policy is random, blind, oracle, a model, a run, file.py:function or an endpoint's URL."
            ) from error
        return spec.model_copy(update={"model": model})
    if name.is_endpoint:
        Endpoint(policy)  # Raises if the URL is not usable.
    if name.function:
        with closing(user_process(read_source(spec.env.source), spec.env)) as process:
            process.load_function(policy, "policy")
    if policy == "oracle" and not may_have_oracle(spec):
        raise EnvlabError(NO_ORACLE)
    return spec


def may_have_oracle(spec: RunSpec) -> bool:
    return bool(spec.env.solver) or read_source(spec.env.source).may_have_oracle


def make_policy(
    policy: str,
    environment: Environment,
    spec: RunSpec,
    temperature: float,
    watch: Callable[[int], None] = lambda ended: None,
) -> Policy:
    """Loads or builds the policy. `watch` is called during the search for the blind one, which plays episodes."""
    name = PolicyName(policy)
    if name.is_endpoint:
        return EndpointPolicy(policy, environment, spec, temperature)
    if name.exported:
        return ExportedPolicy(name.exported, spec)
    if name.function:
        return FunctionPolicy(policy)
    if name.is_local_model:
        return local_policy(environment, spec, name.adapter(spec), temperature)
    if policy == "blind":
        return find_blind(environment, spec, watch)
    if policy == "oracle":
        if not environment.has_oracle:
            raise EnvlabError(NO_ORACLE)
        return Oracle()
    return RandomPolicy()


def local_policy(environment: Environment, spec: RunSpec, adapter: Path | None, temperature: float) -> "LocalPolicy":
    """Loads the spec's model, with the adapter if one is given. Only this imports torch."""
    from training.models.loading import load_model, load_tokenizer
    from training.sampling.local_model import LocalModel
    from training.sampling.local_policy import LocalPolicy

    model = LocalModel(load_model(spec.model, adapter), load_tokenizer(spec.model), spec)
    return LocalPolicy(model, environment, spec, temperature)


def _settings_of_run(store: RunStore, source: str | None) -> dict[str, Any]:
    """The settings that a run's adapter plays with, in `source` if the user has named an environment.

    In the run's own environment these are all of the run's, so that what was trained is what is measured.
    """
    settings = flatten(store.spec()) | {"name": "", "model.adapter": None, "job.flavor": None}
    if source in (None, settings["env.source"]):
        return settings
    kept = {key: value for key, value in settings.items() if key.startswith(ADAPTER_SETTINGS)}
    if settings["prompt.system"] == SYSTEM_WITHOUT_ACTIONS:  # It says nothing of the run's own environment.
        kept["prompt.system"] = SYSTEM_WITHOUT_ACTIONS
    return kept
