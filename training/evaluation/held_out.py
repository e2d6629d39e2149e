"""Plays the held-out tasks with a policy, and chooses the baselines that it should beat."""

import time
from collections.abc import Callable

from envs.core.errors import EnvlabError, Outage
from envs.core.policy import Policy, Start
from envs.core.records import Episode, Task
from envs.core.seeds import derive
from envs.play.baselines import Listed, Oracle, RandomPolicy, Script, best_of, blind_candidates, blind_mixes
from envs.play.environment import Environment
from envs.play.episode import play
from training.spec.run_spec import RunSpec

Watch = Callable[[int], None]  # called with the number of episodes that have ended; it may raise to stop the play

# The search for the blind policy: the tasks that it draws on, what it plays first, and its budget.
BLIND_TASKS = 256
RANDOM_EPISODES = 12
ORACLE_EPISODES = 4
BLIND_REQUESTS = 3000
BLIND_REQUESTS_IN_PROCESS = 8000
MAX_BLIND_SECONDS = 12
MIN_BLIND_EPISODES = 48


def evaluate(environment: Environment, policy: Policy, spec: RunSpec, watch: Watch) -> list[Episode]:
    """Plays each held-out task `eval.tries` times, as one group. Raises if none can be scored."""
    tasks = environment.tasks.held_out(spec.eval.episodes, spec.eval.skip)
    starts = [
        Start(
            task,
            seed=_sampling_seed(spec.seed, number, attempt),
            group=number,
            max_turns=spec.eval.max_turns,
            max_tokens=spec.eval.max_tokens,
        )
        for number, task in enumerate(tasks)
        for attempt in range(spec.eval.tries)
    ]
    episodes = require_some(play(environment, policy, starts, watch))
    if all(episode.score is None for episode in episodes):
        reason = next(
            (episode.detail for episode in episodes if episode.detail),
            "They ended without a reward: have the environment pay one, or set `reward.functions`.",
        )
        raise EnvlabError(f"None of the {len(episodes)} held-out episodes could be scored. {reason}")
    return episodes


def _sampling_seed(run_seed: int, task: int, attempt: int) -> int:
    """Each try has a seed of its own. Draws that are stratified, as a training group's are, would bias pass@k."""
    first = derive("evaluation", run_seed, task)
    return derive(first, attempt) if attempt else first


def require_some(episodes: list[Episode]) -> list[Episode]:
    """Returns the episodes, or raises if no prompt fitted the context or the environment's failures left no score."""
    if all(episode.end_reason == "context_full" and not episode.turns for episode in episodes):
        raise EnvlabError(
            f"The first prompt of all {len(episodes)} episodes is longer than the context. Raise `prompt.max_tokens` "
            "if the model takes more, or an endpoint's own context, or show less with `prompt.fields` or "
            "`prompt.field_chars`."
        )
    lost = [episode for episode in episodes if episode.end_reason == "lost"]
    if lost and all(episode.score is None for episode in episodes):
        # This is an outage even if the server still answers resets.
        raise Outage(f"The environment lost {len(lost)} of {len(episodes)} episodes, and scored none. {lost[0].detail}")
    return episodes


def baseline_policies(environment: Environment, spec: RunSpec, watch: Watch) -> dict[str, Policy]:
    """The baselines by name: random play, the blind policy, those of `eval.baselines`, and the oracle if any."""
    policies: dict[str, Policy] = {"random": RandomPolicy(), "blind": find_blind(environment, spec, watch)}
    for script in _user_baselines(spec):
        policies[script.name] = script
    if environment.has_oracle:
        policies["oracle"] = Oracle()
    return policies


def find_blind(environment: Environment, spec: RunSpec, watch: Watch) -> Policy:
    """The best policy that ignores the observation, chosen on training tasks."""
    tasks = [environment.tasks.training("blind", index) for index in range(BLIND_TASKS)]
    starts = [Start(task, seed=number) for number, task in enumerate(tasks[:RANDOM_EPISODES])]
    began = time.perf_counter()
    random_episodes = play(environment, RandomPolicy(), starts, watch)
    budget = _episode_budget(environment, random_episodes, time.perf_counter() - began)

    scripts = [*_oracle_scripts(environment, tasks, watch), *blind_candidates(environment, random_episodes)]
    candidates: list[Policy] = [*_user_baselines(spec), RandomPolicy(), *blind_mixes(random_episodes)]
    if environment.actions.has_legal_moves:
        candidates += [Listed(script) for script in scripts]
    else:
        candidates += scripts
    winner, _ = best_of(environment, candidates, tasks, budget, watch, finish=False)
    return candidates[winner]


def _user_baselines(spec: RunSpec) -> list[Script]:
    return [Script(tuple(actions), name) for name, actions in spec.eval.baselines.items()]


def _oracle_scripts(environment: Environment, tasks: list[Task], watch: Watch) -> list[Script]:
    """The oracle's actions on a few tasks, each as a fixed sequence to try on all the others."""
    if not environment.has_oracle:
        return []
    episodes = play(environment, Oracle(), [Start(task) for task in tasks[:ORACLE_EPISODES]], watch)
    return [Script(tuple(episode.actions)) for episode in episodes if episode.actions]


def _episode_budget(environment: Environment, sample: list[Episode], sample_seconds: float) -> int:
    """How many episodes the search may play, going by the length and the speed of a sample.

    Time limits only a slow environment. On a quick one the budget, and so the chosen policy, is always the same.
    """
    max_requests = BLIND_REQUESTS_IN_PROCESS if environment.dialect in ("in_process", "python") else BLIND_REQUESTS
    requests_per_episode = 1 + sum(len(episode.turns) for episode in sample) / len(sample)  # a reset, then the turns
    seconds_per_episode = sample_seconds / len(sample)
    affordable = min(max_requests / requests_per_episode, MAX_BLIND_SECONDS / seconds_per_episode)
    return max(MIN_BLIND_EPISODES, int(affordable))
