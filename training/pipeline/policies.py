"""From a POLICY, as the user names it, to something that plays."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envs import bundled
from envs.core.chat import Endpoint
from envs.core.errors import EnvlabError
from envs.play.baselines import Oracle, RandomPolicy
from envs.play.environment import Environment
from envs.play.episode import Policy
from envs.sources.address import read_source
from training.evaluation.held_out import find_blind
from training.models.adapters import adapter_folder
from training.models.files import find_model
from training.sampling.endpoint import EndpointPolicy
from training.spec.run_spec import RunSpec
from training.spec.settings import flatten, make_spec
from training.store.home import is_run, open_run
from training.store.run_store import RunStore

MODEL_FREE = ("random", "blind", "oracle")


@dataclass(frozen=True)
class PolicyName:
    text: str

    @property
    def is_endpoint(self) -> bool:
        return self.text.startswith(("http://", "https://"))

    @property
    def run(self) -> RunStore | None:
        run_id = re.sub(r"@\d+$", "", self.text)
        return open_run(run_id) if self.text not in MODEL_FREE and is_run(run_id) else None

    @property
    def is_local_model(self) -> bool:
        return self.text not in MODEL_FREE and not self.is_endpoint

    def adapter(self, spec: RunSpec) -> Path | None:
        """A run's trained adapter, that of one of its checkpoints, or the one that the spec names."""
        reference = self.text if self.run else spec.model.adapter
        return adapter_folder(reference) if reference else None


def policy_spec(policy: str, *layers: Mapping[str, Any]) -> RunSpec:
    """The settings to play a policy with, checked without loading it.

    A run's adapter plays with that run's settings, so that what was trained is what is measured.
    """
    name, spec = PolicyName(policy), make_spec(*layers)
    if store := name.run:
        name.adapter(spec)
        trained = flatten(store.spec()) | {"name": "", "model.adapter": None, "job.flavor": None}
        named = any("env.source" in layer or "source" in layer.get("env", ()) for layer in layers)
        if named and read_source(spec.env.source).name != trained["env.source"]:
            trained = {
                key: value
                for key, value in trained.items()
                if key.startswith(("model.", "prompt.history", "train.credit"))
            }
        return make_spec(trained, *layers)
    if name.is_local_model:
        try:
            return spec.model_copy(update={"model": find_model(spec.model.model_copy(update={"name": policy}))})
        except EnvlabError as error:
            raise EnvlabError(
                f"{error} A policy is random, blind, oracle, a model, a run id or an endpoint's URL."
            ) from error
    if name.is_endpoint:
        Endpoint(policy)
    if policy == "oracle" and spec.env.source.strip() not in bundled.NAMES:
        raise EnvlabError(f"Only a bundled environment has an oracle: {', '.join(bundled.NAMES)}.")
    return spec


def local_policy(environment: Environment, spec: RunSpec, adapter: Path | None, temperature: float) -> Policy:
    from training.models.loading import load_model, load_tokenizer
    from training.sampling.local_model import LocalModel
    from training.sampling.local_policy import LocalPolicy

    model = LocalModel(load_model(spec.model, adapter), load_tokenizer(spec.model), spec.actions)
    return LocalPolicy(model, environment, spec, temperature)


def make_policy(
    policy: str,
    environment: Environment,
    spec: RunSpec,
    temperature: float,
    watch: Callable[[int], None] = lambda ended: None,
) -> Policy:
    name = PolicyName(policy)
    if name.is_endpoint:
        return EndpointPolicy(policy, environment, spec, temperature)
    if name.is_local_model:
        return local_policy(environment, spec, name.adapter(spec), temperature)
    return (
        find_blind(environment, spec, watch)
        if policy == "blind"
        else Oracle()
        if policy == "oracle"
        else RandomPolicy()
    )
