"""How many tasks fill a step. A step's time follows its distinct tokens, so that is what is budgeted."""

from training.models.prefix_tree import PrefixTree
from training.pipeline.planning.sample import Sample
from training.prompts.formats import make_format
from training.prompts.prompt import Prompter
from training.spec.run_spec import RunSpec

STEP_TOKENS = 600
MIN_STEP_PER_SYSTEM_PROMPT = 4  # The system prompt is computed once a step, and should be a small part of it.
BYTES_PER_TOKEN = 3.5
TEMPLATE_TOKENS = 8  # around a reply and the next message
MIN_TASKS = 4
MAX_TASKS = 64


def instruction_tokens(sample: Sample) -> int:
    """About how long the part of the system prompt is that describes the actions."""
    return round(len(make_format(sample.environment.actions).instructions.encode()) / BYTES_PER_TOKEN)


def tasks_that_fill_a_step(sample: Sample, spec: RunSpec) -> tuple[int, int]:
    """Returns the tasks of a step, and about how many distinct tokens it then has. It needs no tokenizer."""
    environment = sample.environment
    prompter = Prompter(
        environment.goal,
        make_format(environment.actions).instructions,
        spec.prompt,
        shown_field=environment.shown_field,
    )
    template = "\0" * round(TEMPLATE_TOKENS * BYTES_PER_TOKEN)
    tree = PrefixTree()
    for group in sample.groups:
        for episode in group[: spec.train.group_size]:
            for number, turn in enumerate(episode.turns):
                conversation = prompter.conversation(episode.turns[:number], turn.observation)
                pairs = zip(conversation.users, [*conversation.turns, turn], strict=True)
                tree.add("".join(user + template + answered.completion for user, answered in pairs).encode())

    system_tokens = len(prompter.system.encode()) / BYTES_PER_TOKEN
    tokens_per_task = len(tree) / BYTES_PER_TOKEN / len(sample.groups)
    budget = max(STEP_TOKENS, MIN_STEP_PER_SYSTEM_PROMPT * system_tokens)
    tasks = min(MAX_TASKS, max(MIN_TASKS, round(budget / tokens_per_task)))
    return tasks, round(system_tokens + tasks * tokens_per_task)
