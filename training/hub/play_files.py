"""The files with which a run's model plays without envlab: `play.py`, its parts, and `play.json`."""

import json
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from envs.core.errors import EnvlabError
from envs.core.records import Episode
from envs.schema.space import ActionSpace
from training.hub.standalone import standalone
from training.models.files import model_folder
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.spec.run_spec import PromptSpec, RunSpec
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

if TYPE_CHECKING:
    from training.prompts.dialogue import Dialogue

CLIENT = "play.py"
PARTS = "play_parts"
CONFIG = "play.json"
MAX_COMPARED_EPISODES = 4
PROMPT_DRIFT = (
    "The run was made by an envlab that worded prompts differently, and `play.py` cannot word them as it did. "
    "The model may play worse for that."
)


def write_play_files(folder: Path, config: dict[str, Any]) -> None:
    client, parts = standalone("training.hub.play_snippet", CLIENT, PARTS)
    (folder / CLIENT).write_text(client, "utf-8")
    (folder / f"{PARTS}.py").write_text(parts, "utf-8")
    (folder / CONFIG).write_text(json.dumps(config, indent=1, ensure_ascii=False), "utf-8")


def play_config(store: RunStore) -> dict[str, Any]:
    """The content of `play.json`: the prompt and the grammar as they were in the run's final evaluation."""
    spec = store.spec()
    state = store.state()
    logged = list(islice(store.episodes(EpisodeFilter(phase="after")), MAX_COMPARED_EPISODES))
    observation = logged[0].first_observation
    actions = ActionSpace(store.action_schema() or {}, spec.actions, observation, state.guesses)
    environment = SimpleNamespace(actions=actions, goal=state.goal, shown_field=state.shown_field)

    prompt = spec.prompt
    cautions = []
    dialogue = _dialogue(spec, environment, prompt)
    # An advisor's votes are not logged with the observation, so those prompts cannot be built again.
    if dialogue and not spec.advisors.model and not _words_as_logged(dialogue, logged):
        prompt = _with_logged_system_prompt(prompt, dialogue, logged[0])
        dialogue = _dialogue(spec, environment, prompt)
        if dialogue and not _words_as_logged(dialogue, logged):
            cautions.append(PROMPT_DRIFT)

    action_format = dialogue.format if dialogue else make_format(actions)
    instructions = dialogue.prompter.instructions if dialogue else action_format.instructions
    prompter = Prompter(state.goal, instructions, prompt, shown_field=state.shown_field)
    thinking = dialogue.thinking if dialogue else None
    return {
        "run": store.id,
        "cautions": cautions,
        "model": spec.model.name,
        "revision": spec.model.revision,
        "auto_class": _auto_class(spec),
        "trust_remote_code": spec.model.trust_remote_code,
        "dtype": "bfloat16" if spec.model.precision == "bf16" else "float32",
        "gpu_dtype": "auto",
        "always_chat": False,
        "temperature": spec.eval.temperature,
        "max_tokens": spec.eval.max_tokens or actions.budgets.turn,
        # The first held-out turn, as the model got it.
        "system": prompter.conversation([], observation).system,
        "observation": observation,
        "example": prompter.render(observation),
        "schema": action_format.schema(actions.schema_at(observation)),
        "template_options": dialogue.template.options if dialogue else prompt.template_options,
        "call_opening": dialogue.template.call_opening if dialogue else [],
        "end_tokens": [dialogue.template.end_of_turn[-1], dialogue.template.end_of_call[-1]] if dialogue else [],
        # What any other turn is built from.
        "goal": state.goal,
        "instructions": instructions,
        "shown_field": state.shown_field,
        "history_turns": prompt.history,
        "prompt": prompt.model_dump(mode="json"),
        "thinking": thinking and asdict(thinking) | {"max_tokens": spec.actions.think_tokens},
        "actions": spec.actions.model_dump(mode="json"),
        "action_schema": actions.schema,
        "environment_schema": actions.original,
        "choices_from_observation": actions.legal_lists,
    }


def _auto_class(spec: RunSpec) -> str:
    """The name of the class of transformers that loads the base model."""
    from transformers import AutoConfig

    from training.models.loading import auto_class

    try:
        folder = model_folder(spec.model, weights=False)
        return auto_class(AutoConfig.from_pretrained(folder, trust_remote_code=spec.model.trust_remote_code)).__name__
    except (EnvlabError, OSError, ValueError):  # An adapter can be published where its base is not at hand.
        return "AutoModelForCausalLM"


def _dialogue(spec: RunSpec, environment: Any, prompt: PromptSpec) -> "Dialogue | None":
    """None if the tokenizer is not at hand, and the run's format can be described without it."""
    from training.models.loading import load_tokenizer  # It imports torch, which `import training` must not.
    from training.prompts.dialogue import Dialogue

    try:
        tokenizer = load_tokenizer(spec.model)
    except EnvlabError:
        if spec.actions.format == "tools" or spec.actions.think_tokens:
            raise
        return None
    return Dialogue(tokenizer, environment, prompt, None)


def _words_as_logged(dialogue: "Dialogue", logged: list[Episode]) -> bool:
    """Whether today's prompts are the logged ones.

    Only the messages can be compared at a later turn, which repeats sampled tokens, or if the template states the date.
    """
    template = dialogue.template
    states_date = "strftime_now" in str(template.tokenizer.chat_template)
    for episode in logged:
        for index, turn in enumerate(episode.turns):
            if turn.prompt is None:
                continue
            conversation = dialogue.prompter.conversation(episode.turns[:index], turn.observation)
            messages = [conversation.users[-1], "" if turn.continues else conversation.system]
            if any(template.tokenizer.decode(template.encode(text)).strip() not in turn.prompt for text in messages):
                return False
            if index == 0 and not states_date and _first_prompt(dialogue, episode) != turn.prompt:
                return False
    return True


def _first_prompt(dialogue: "Dialogue", episode: Episode) -> str:
    return dialogue.template.tokenizer.decode(dialogue.context_at([], episode.first_observation))


def _with_logged_system_prompt(prompt: PromptSpec, dialogue: "Dialogue", episode: Episode) -> PromptSpec:
    """Sets the system prompt to the logged one, if nothing else in the first prompt differs."""
    logged = episode.turns[0].prompt if episode.turns else None
    if not (logged and dialogue.prompter.system):
        return prompt
    before, system, after = _first_prompt(dialogue, episode).partition(dialogue.prompter.system)
    if system and logged.startswith(before) and logged.endswith(after):
        return prompt.model_copy(update={"system": logged.removeprefix(before).removesuffix(after)})
    return prompt
