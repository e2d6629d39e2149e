"""Chooses the settings that the user has left to `train.credit = "auto"`, each with its reason."""

import dataclasses
import math
from typing import Any

from envs.health.report import Health
from envs.play.environment import Environment
from envs.play.lockstep import Watch
from envs.schema.plain_reply import is_plain_reply
from envs.schema.space import ActionSpace
from training.pipeline.planning.memory import examine_memory
from training.pipeline.planning.sample import Sample
from training.pipeline.planning.sizes import STEP_TOKENS, instruction_tokens, tasks_that_fill_a_step
from training.pipeline.policies import PolicyName
from training.pipeline.processes import read_config
from training.prompts.prompt import SYSTEM_WITHOUT_ACTIONS
from training.spec.keys import SETTINGS
from training.spec.run_spec import PromptSpec, RunSpec
from training.spec.settings import changed, flatten
from training.store.records import Chosen, Plan

# A step's calls for search, by the least calls a second at which it gets them. The tiers are far apart, so that the
# load on the machine seldom changes a plan.
SEARCH_CALLS = {250: 3000, 50: 500, 10: 100}
MEMORY_TEST_STEPS = 3  # It may spend as many calls as this many steps of search,
MEMORY_TEST_CALLS_PER_STEP = 150  # and no more than this for each step of the run.
TRIES_WITH_SEARCH = 2
MIN_STEPS = 40
MAX_RUN_TOKENS = 200_000  # about half an hour of two CPU cores with the default model
MAX_STEPS_BY_WORDS = 140
WORDS_PER_STEP = 2
MUON_LEARNING_RATE = 3e-3
MANY_ACTIONS = 32


class _Planner:
    """A spec, as it is filled in."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self.chosen: list[Chosen] = []
        self.step_tokens = 0
        values = flatten(spec)
        self._given = {key for key in SETTINGS if key in spec.train.pinned or values[key] != SETTINGS[key].default}

    def is_free(self, key: str) -> bool:
        return key not in self._given

    def choose(self, key: str, value: Any, reason: str) -> None:
        """Sets the setting, unless the user has."""
        if self.is_free(key):
            self.spec = changed(self.spec, {key: value})
            self.chosen.append(Chosen(key=key, value=value, reason=reason))


def make_plan(environment: Environment, spec: RunSpec, health: Health, watch: Watch) -> Plan:
    """Takes real actions in the environment, and leaves it as it was. `with_plan` applies the result."""
    planner = _Planner(spec)
    if health.seeded and not planner.is_free("train.lead_in") and not spec.train.search:
        planner.choose("train.credit", "step", "`train.lead_in` is set, and only step credit has a lead-in.")
        return Plan(chosen=planner.chosen)

    _teach_bare_answers(planner, environment)
    sample = Sample.play(environment, health.noise, watch)
    if not sample.groups:
        planner.choose("train.credit", "episode" if spec.prompt.history is None else "turn", "No turn could be played.")
        return Plan(chosen=planner.chosen)
    if health.seeded and planner.is_free("actions.drop"):
        sample = _without_commentary(planner, sample, watch)

    actions = sample.closed_action_count()
    calls = next((calls for pace, calls in SEARCH_CALLS.items() if sample.calls_per_second >= pace), 0)
    turns = max(health.longest_episode, *(len(episode.turns) for episode in sample.episodes))
    adapters_run = PolicyName(spec.model.adapter).run if spec.model.adapter else None
    if adapters_run and adapters_run.spec().env.source == spec.env.source:
        _keep_prompt(planner, adapters_run.spec().prompt)
    elif turns > 1 and planner.is_free("prompt.history"):
        _choose_history(planner, sample, calls, actions, watch)
    if turns > 1 and health.seeded and sample.has_independent_turns():
        planner.choose("train.discount", 0.0, "Each turn is paid for its own action, and changed nothing after it.")

    # Scouts reach the model's states by the seed, or else because few enough states exist for them to recur.
    can_revisit = health.seeded or planner.spec.prompt.history == 0
    calls_per_state = math.ceil((actions or 0) * (1 + sample.mean_turns))
    can_search = bool(actions and can_revisit and calls >= calls_per_state) and not spec.actions.think_tokens
    searches = can_search if planner.is_free("train.search") else spec.train.search > 0
    _choose_credit(planner, sample, turns, searches)
    if searches:
        _leave_out_long_list(planner, sample, actions or 0)
        _choose_sizes_for_search(planner, sample, actions or 0, calls, calls_per_state)
        _choose_optimiser(planner)
    if planner.spec.train.search and planner.is_free("train.steps") and not spec.train.epochs:
        _choose_steps(planner, sample, watch)
        planner.choose("train.stop_early", True, "The run ends sooner if the model comes to play as well as search.")
    return Plan(chosen=planner.chosen, step_tokens=planner.step_tokens)


def with_plan(spec: RunSpec, plan: Plan) -> RunSpec:
    return changed(spec, {chosen.key: chosen.value for chosen in plan.chosen})


def _teach_bare_answers(planner: _Planner, environment: Environment) -> None:
    """The default model answers in sentences, so it never earns an exact match, and every group would tie."""
    spec = planner.spec
    has_answers = is_plain_reply(environment.actions.original) and environment.has_oracle and not spec.reward.functions
    is_default_model = planner.is_free("model.name") and not spec.model.adapter
    if has_answers and is_default_model and not spec.actions.think_tokens:
        reason = "The default model answers in sentences, so SFT on some training rows first shows it bare answers."
        planner.choose("sft.teacher", "oracle", reason)


def _without_commentary(planner: _Planner, sample: Sample, watch: Watch) -> Sample:
    names = sample.idle_commentary(watch)
    if not names:
        return sample
    reason = "Leaving it out changed no reward or observation in replays, and without it the actions can be listed."
    planner.choose("actions.drop", names, reason)
    return Sample.play(as_planned(sample.environment, planner.spec), sample.noise, watch)


def as_planned(environment: Environment, spec: RunSpec) -> Environment:
    """A copy of the environment with the spec's settings. It shares the original's sessions."""
    actions = environment.actions
    if spec.actions != actions.spec:
        actions = ActionSpace(actions.original, spec.actions, guesses=actions.guesses)
    return dataclasses.replace(environment, spec=spec, actions=actions)


def _keep_prompt(planner: _Planner, trained_with: PromptSpec) -> None:
    reason = "The adapter was trained with that."
    planner.choose("prompt.history", trained_with.history, reason)
    if trained_with.system == SYSTEM_WITHOUT_ACTIONS:
        planner.choose("prompt.system", trained_with.system, reason)


def _choose_history(planner: _Planner, sample: Sample, calls: int, actions: int | None, watch: Watch) -> None:
    if actions is None:
        planner.choose("prompt.history", None, "The actions cannot be listed, so the need for memory was not tested.")
        return
    budget = min(MEMORY_TEST_STEPS * calls, MEMORY_TEST_CALLS_PER_STEP * planner.spec.train.steps)
    evidence = examine_memory(sample, planner.spec, budget, watch)
    planner.choose("prompt.history", None if evidence.needs_history else 0, evidence.reason)


def _choose_credit(planner: _Planner, sample: Sample, turns: int, searches: bool) -> None:
    if planner.spec.prompt.history is not None:
        credit, reason = "turn", "Each turn has a context of its own."
    elif searches:
        credit, reason = "turn", "Search values the actions of each turn."
    elif turns > 1 and sample.pays_along_the_way():
        credit, reason = "turn", "Turns are paid along the way, so none should be credited with earlier rewards."
    elif turns > 1:
        credit, reason = "episode", "In random play, all turns before the last were paid alike."
    else:
        credit, reason = "episode", "An episode is one turn."
    planner.choose("train.credit", credit, reason)


def _leave_out_long_list(planner: _Planner, sample: Sample, actions: int) -> None:
    """The default model labels no better for reading a long list of choices, and each token has to attend to it.

    A larger model or a teacher can use the list, and so can any model that no grammar holds to it.
    """
    spec = planner.spec
    has_other_model = not planner.is_free("model.name") or spec.model.adapter or spec.sft.teacher
    is_held_to_choices = spec.actions.format == "json" and spec.actions.grammar
    tokens = instruction_tokens(sample)
    if is_held_to_choices and not has_other_model and actions >= MANY_ACTIONS and tokens > STEP_TOKENS / 2:
        reason = (
            f"That leaves out the list of {actions} actions, of about {tokens} tokens, before and after training. "
            "The grammar allows only those, and search teaches them."
        )
        planner.choose("prompt.system", SYSTEM_WITHOUT_ACTIONS, reason)


def _choose_sizes_for_search(planner: _Planner, sample: Sample, actions: int, calls: int, calls_per_state: int) -> None:
    planner.choose(
        "train.group_size", TRIES_WITH_SEARCH, "Search tries the other actions, so more tasks are worth more."
    )
    full_step, tokens = tasks_that_fill_a_step(sample, planner.spec)
    tasks = full_step
    reason = f"That makes a step of about {tokens} distinct tokens."
    is_quick = calls == max(SEARCH_CALLS.values())
    if not is_quick and calls_per_state and tasks > calls // calls_per_state:
        tasks = max(1, calls // calls_per_state)
        reason = "The environment is too slow to try every action in more."
    config = planner.spec.train.accelerate_config
    processes = read_config(config)["num_processes"] if config else 1
    planner.choose("train.tasks_per_step", math.ceil(tasks / processes) * processes, reason)
    planner.step_tokens = tokens * planner.spec.train.tasks_per_step // full_step

    if is_quick:  # It is given time to try every action at least once in each task.
        calls = max(calls, planner.spec.train.tasks_per_step * calls_per_state)
    pace = f"{float(f'{sample.calls_per_second:.1g}'):.0f}"
    reason = f"A turn has at most {actions} actions, and the environment answers about {pace} calls a second."
    planner.choose("train.search", calls, reason)
    planner.choose("train.exploration", 0.0, "Search keeps every action in play.")


def _choose_optimiser(planner: _Planner) -> None:
    """Muon's steps are large, so it gets only a new adapter, and never a learning rate that was meant for AdamW."""
    spec = planner.spec
    is_new = not (spec.model.adapter or spec.sft.teacher)
    has_own_options = any(name.startswith(("optim", "adam")) for name in spec.train.options)
    if is_new and not has_own_options and planner.is_free("train.optimiser") and planner.is_free("train.learning_rate"):
        planner.choose("train.optimiser", "muon", "On search's targets, it learns to tell states apart sooner.")
        planner.choose("train.learning_rate", MUON_LEARNING_RATE, "That suits Muon.")


def _choose_steps(planner: _Planner, sample: Sample, watch: Watch) -> None:
    """The more there is to read, the more steps it takes: one epoch of a long list, or else by the vocabulary."""
    train = planner.spec.train
    tasks = len(sample.environment.tasks.train_rows)
    epoch = math.ceil(tasks / train.tasks_per_step)
    if epoch > train.steps:
        steps = min(epoch, max(train.steps, MAX_RUN_TOKENS // max(planner.step_tokens, 1)))
        played = min(tasks, steps * train.tasks_per_step)
        unless = "" if train.leave_out == "none" else ", if none is left out"
        planner.choose("train.steps", steps, f"That plays {played} of the {tasks} training tasks once{unless}.")
        return
    words = sample.distinct_words(watch)
    steps = min(MAX_STEPS_BY_WORDS, max(MIN_STEPS, round(words // WORDS_PER_STEP, -1)))
    planner.choose("train.steps", steps, f"The observations of random play had {words} different words.")
