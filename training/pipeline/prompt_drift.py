"""Whether a model would be prompted today as it was in a stored run.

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

REBUILT_EPISODES = 4
REBUILT_TURNS = 4


def prompt_change(store: RunStore, environment: Environment, spec: RunSpec, probes: Sequence[Episode]) -> str | None:
    """What differs from the prompts of the run in `store`, in words. `probes` are episodes of today."""
    from training.models.loading import load_tokenizer

    logged = list(islice(store.episodes(EpisodeFilter(phase="before")), REBUILT_EPISODES))
    if not logged:
        return None
    recorded = field_names(e for phase in ("check", "baseline") for e in store.episodes(EpisodeFilter(phase=phase)))
    shown = {
        path.partition(".")[0]
        for episode in probes
        for turn in episode.turns
        for path in field_texts(turn.observation, spec.prompt.paths)
    }
    if added := sorted(shown - recorded - field_names(logged)):
        return f"it now shows `{added[0]}`"
    tokenizer = load_tokenizer(spec.model)
    dialogue = Dialogue(tokenizer, environment, spec.prompt, council(spec))
    for episode in logged:
        for number, turn in enumerate(episode.turns[:REBUILT_TURNS]):
            # A prompt that begins anew repeats earlier replies, which were sampled and cannot be tokenised alike.
            if turn.prompt is None or (number and not turn.continues and spec.prompt.history != 0):
                continue
            today = tokenizer.decode(dialogue.context_at(episode.turns[:number], turn.observation))
            if not today.endswith(turn.prompt):
                same_system = number or dialogue.prompter.system in turn.prompt
                return "observations are worded differently" if same_system else "the system prompt differs"
    return None
