"""Plays the held-out tasks: with a policy, and with the baselines that it should beat."""

import time
from collections.abc import Callable

from envs.core.errors import EnvlabError, Outage
from envs.core.records import Episode
from envs.core.seeds import derive
from envs.play.baselines import Listed, Oracle, RandomPolicy, Script, best_of, blind_candidates
from envs.play.environment import Environment
from envs.play.episode import Policy, Start, play
from training.spec.run_spec import RunSpec

Watch = Callable[[int], None]
BLIND_TASKS = 256
BLIND_REQUESTS = 3000
BLIND_REQUESTS_IN_PROCESS = 8000
BLIND_SECONDS = 12
MIN_BLIND_EPISODES = 48


def evaluate(environment: Environment, policy: Policy, spec: RunSpec, watch: Watch) -> list[Episode]:
    tasks = environment.tasks.held_out(spec.eval.episodes)
    starts = [
        Start(task, seed=derive("evaluation", spec.seed, number), group=number) for number, task in enumerate(tasks)
    ]
    episodes = require_some(play(environment, policy, starts, watch))
    if all(episode.score is None for episode in episodes):
        reason = next((episode.detail for episode in episodes if episode.detail), None)
        raise EnvlabError(
            f"None of the {len(episodes)} held-out episodes could be scored. "
            + (reason or "They ended without a reward: have the environment pay one, or set `reward.functions`.")
        )
    return episodes


def require_some(episodes: list[Episode]) -> list[Episode]:
    """Losing every episode is an outage, even if the server still answers resets."""
    unplayed = [episode for episode in episodes if episode.end_reason == "context_full" and not episode.turns]
    if len(unplayed) == len(episodes):
        raise EnvlabError(
            f"The first prompt of all {len(episodes)} episodes is longer than the context. Raise `prompt.max_tokens` "
            "if the model takes more, or show less with `prompt.fields` or `prompt.field_chars`."
        )
    lost = [episode for episode in episodes if episode.end_reason == "lost"]
    if lost and all(episode.score is None for episode in episodes):
        raise Outage(f"The environment lost {len(lost)} of {len(episodes)} episodes, and scored none. {lost[0].detail}")
    return episodes


def _scripts(spec: RunSpec) -> list[Script]:
    return [Script(tuple(actions), name) for name, actions in spec.eval.baselines.items()]


def find_blind(environment: Environment, spec: RunSpec, watch: Watch) -> Policy:
    """The best policy that ignores the observation, chosen on training tasks."""
    tasks = [environment.tasks.training("blind", index) for index in range(BLIND_TASKS)]
    began = time.perf_counter()
    seen = play(environment, RandomPolicy(), [Start(task, seed=n) for n, task in enumerate(tasks[:12])], watch)
    seconds = (time.perf_counter() - began) / len(seen)
    shown = play(environment, Oracle(), [Start(task) for task in tasks[:4]], watch) if environment.has_oracle else []
    sequences = [Script(tuple(episode.actions)) for episode in shown if episode.actions]
    scripts = [*sequences, *blind_candidates(environment, seen)]
    candidates: list[Policy] = [*_scripts(spec), RandomPolicy()]
    candidates += map(Listed, scripts) if environment.actions.has_legal_moves else scripts
    # A slow environment is asked less. On a quick one the budget, and so the choice, is always the same.
    requests = BLIND_REQUESTS_IN_PROCESS if environment.dialect == "in_process" else BLIND_REQUESTS
    episodes = int(min(requests / (1 + sum(len(each.turns) for each in seen) / len(seen)), BLIND_SECONDS / seconds))
    return candidates[
        best_of(environment, candidates, tasks, max(MIN_BLIND_EPISODES, episodes), watch, finish=False)[0]
    ]


def baseline_policies(environment: Environment, spec: RunSpec, watch: Watch) -> dict[str, Policy]:
    policies: dict[str, Policy] = {"random": RandomPolicy(), "blind": find_blind(environment, spec, watch)}
    policies |= {script.name: script for script in _scripts(spec)}
    return policies | ({"oracle": Oracle()} if environment.has_oracle else {})
