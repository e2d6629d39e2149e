"""Finds out whether a model would be prompted today as it was in a stored run.

The run's logged turns hold their exact prompts, so they are built again and compared. That catches every cause alike:
another release of envlab, another setting, or a server whose description has changed.
"""

from collections.abc import Sequence
from itertools import islice

from envs.core.records import Episode
from envs.core.rendering import field_texts
from envs.play.environment import Environment
from training.evaluation.sameness import field_names
from training.prompts.dialogue import Dialogue
from training.sampling.advisors import council
from training.spec.run_spec import RunSpec
from training.store.database import EpisodeFilter
from training.store.run_store import RunStore

MAX_REBUILT_EPISODES = 4
MAX_REBUILT_TURNS = 4


def prompt_change(store: RunStore, environment: Environment, spec: RunSpec, probes: Sequence[Episode]) -> str | None:
    """Says how today's prompts differ from those of the run in `store`, if they do. `probes` were played today."""
    logged = list(islice(store.episodes(EpisodeFilter(phase="before")), MAX_REBUILT_EPISODES))
    if not logged:
        return None
    # Rebuilding prompts from old observations cannot reveal a field that the server has added since.
    new_fields = _shown_fields(probes, spec) - _recorded_fields(store) - field_names(logged)
    if new_fields:
        return f"it now shows `{min(new_fields)}`"
    return _change_in_wording(logged, environment, spec)


def _shown_fields(episodes: Sequence[Episode], spec: RunSpec) -> set[str]:
    """The top-level observation fields that reach the prompt."""
    fields = set()
    for episode in episodes:
        for turn in episode.turns:
            fields |= {path.partition(".")[0] for path in field_texts(turn.observation, spec.prompt.paths)}
    return fields


def _recorded_fields(store: RunStore) -> set[str]:
    checked = field_names(store.episodes(EpisodeFilter(phase="check")))
    return checked | field_names(store.episodes(EpisodeFilter(phase="baseline")))


def _change_in_wording(logged: list[Episode], environment: Environment, spec: RunSpec) -> str | None:
    from training.models.loading import load_tokenizer  # It imports torch.

    tokenizer = load_tokenizer(spec.model)
    dialogue = Dialogue(tokenizer, environment, spec.prompt, council(spec))
    for episode in logged:
        for index, turn in enumerate(episode.turns[:MAX_REBUILT_TURNS]):
            # Earlier replies were sampled as tokens, and their text may not tokenise to the same ones.
            repeats_replies = index > 0 and not turn.continues and spec.prompt.history != 0
            if turn.prompt is None or repeats_replies:
                continue
            today = tokenizer.decode(dialogue.context_at(episode.turns[:index], turn.observation))
            if today.endswith(turn.prompt):
                continue
            if index == 0 and dialogue.prompter.system not in turn.prompt:
                return "the system prompt differs"
            return "observations are worded differently"
    return None
