"""What a run brings to a leaderboard: its evaluations, each with the policy that played it."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from envs.core.records import Episode, canonical
from training.evaluation import hacking
from training.evaluation.leaderboard.records import Kind
from training.evaluation.pairing import TaskKey, groups_by_task
from training.evaluation.records import EXPLOIT, Evaluation, EvaluationContext, RunEvaluation
from training.evaluation.stored import load_context, main_evaluations
from training.spec.run_spec import RunSpec
from training.store.episode_tables import Parsed
from training.store.run_store import PROBES, RunStore
from training.store.state import State

BASELINE_DETAILS = {
    "random": "valid actions, drawn at random",
    "oracle": "the environment's solver, which may know what a model cannot see",
}


class Player(NamedTuple):
    """Who played an evaluation."""

    id: str  # the same in every run that evaluates this policy
    name: str
    detail: str
    kind: Kind


@dataclass(frozen=True)
class Entrant:
    reference: str
    run: "StoredRun"
    player: Player
    evaluation: Evaluation

    @property
    def is_yardstick(self) -> bool:
        """Whether it is the oracle or the exploit beside a run. Neither does the task as a model must."""
        is_found_exploit = self.player.id == EXPLOIT and bool(self.evaluation.description)
        return self.player.kind == "baseline" and (self.player.id == "oracle" or is_found_exploit)

    @property
    def chance_policy(self) -> Hashable | None:
        """Names random or blind play, whose evaluations differ from run to run only by the seed. Else None."""
        if self.player.id not in ("random", "blind"):
            return None
        actions = self.run.spec.actions
        return self.player.id, self.evaluation.description, canonical([actions.drop, actions.fix, actions.choices])

    def exploit_cautions(self, episodes: list[Episode]) -> list[str]:
        if self.player.kind in ("baseline", "before"):
            return []
        return list(hacking.exploit_cautions(episodes, self.run.store.health()))


@dataclass
class StoredRun:
    """A run, read as far as it is needed. Runs that share `parsed` share their equal episodes, as one object each."""

    store: RunStore
    spec: RunSpec
    state: State
    parsed: Parsed

    @cached_property
    def entrants(self) -> list[Entrant]:
        """The run's final evaluation, if it has one yet, and then its others."""
        return [
            Entrant(
                self.store.id if name == "after" else f"{self.store.id}:{name}",
                self,
                self._player(name, evaluation),
                evaluation,
            )
            for name, evaluation in main_evaluations(self.store, self.parsed).items()
        ]

    @cached_property
    def tasks(self) -> frozenset[TaskKey]:
        """The held-out tasks that all its evaluations played."""
        played = (frozenset(groups_by_task(entrant.evaluation.episodes)) for entrant in self.entrants)
        return frozenset.intersection(*played)

    @cached_property
    def as_checked(self) -> RunEvaluation:
        """Its evaluations, with the noise that its check found. That is quick, but may miss some noise."""
        probes = list(self.store.episodes(PROBES, self.parsed))
        context = EvaluationContext(
            self.spec.reward, self.spec.eval.success, probes, self.state.noise, self.state.seeded
        )
        first, *others = (entrant.evaluation for entrant in self.entrants)
        return RunEvaluation(self.store, first, others, context)

    @cached_property
    def as_measured(self) -> RunEvaluation:
        """The same with the noise measured on all its episodes, as `compare` has it."""
        first, *others = (entrant.evaluation for entrant in self.entrants)
        episodes = [episode for entrant in self.entrants for episode in entrant.evaluation.episodes]
        return RunEvaluation(self.store, first, others, load_context(self.store, episodes))

    def _player(self, name: str, evaluation: Evaluation) -> Player:
        model = self.spec.model
        title = self.state.name or self.store.id
        temperature = self.spec.eval.temperature
        sampled = f", sampled at temperature {temperature:g}" if temperature else ""
        if name == "before":
            if model.adapter:
                return Player(model.adapter, model.adapter, f"the adapter that {title} began with{sampled}", "before")
            return Player(model.name, f"untrained {model.name}", f"the base model{sampled}", "before")
        if name == "sft":
            return Player(f"{self.store.id}:sft", f"{title} after SFT", f"{model.name}, before GRPO{sampled}", "sft")
        if name != "after":
            detail = evaluation.description or BASELINE_DETAILS.get(name, "a fixed policy of `eval.baselines`")
            return Player(name, name, detail, "baseline")
        policy = self.state.policy
        if policy is None:
            step = evaluation.episodes[0].step
            return Player(self.store.id, title, f"{model.name}, trained to step {step}{sampled}", "trained")
        is_model = any(turn.prompt is not None for turn in evaluation.episodes[0].turns)
        detail = f"an evaluation of {policy}" if self.state.name else "an evaluation"
        if is_model:
            detail += sampled
        elif known := evaluation.description or BASELINE_DETAILS.get(policy):
            detail += f": {known}"
        return Player(policy, self.state.name or policy, detail, "evaluation")
