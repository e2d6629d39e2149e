"""Lists what envlab assumed about an environment: on connecting, and wherever a default affected random play."""

from collections.abc import Iterator

from envs.core.assumptions import Assumption
from envs.core.observation import is_binary, leaves
from envs.core.rendering import field_texts
from envs.core.visibility import PROTOCOL_KEYS, SIDE_KEYS, hidden_values
from envs.health.context import CheckContext

MAX_NAMES = 8
HOW_TO_SHOW = "List a field in `prompt.fields` or `prompt.template` to show it."


def assumptions(context: CheckContext) -> list[Assumption]:
    """All the assumptions. It reads only the episodes that the checks have played, and plays none."""
    environment = context.environment
    found = [*environment.assumptions, *environment.actions.assumptions(), *environment.reward_functions.assumptions()]
    if context.has_measured("sample"):
        found += _hidden_fields(context)
        found += _noisy_fields(context)
        found += _clipped_fields(context)
        found += _cut_episodes(context)
        found += _reward_conversions(context)
    return found


def _hidden_fields(context: CheckContext) -> Iterator[Assumption]:
    if context.workload.prompt.paths:
        return  # The user has chosen the fields.
    withheld = _withheld_paths(context)
    protocol = {path for path in withheld if path in PROTOCOL_KEYS or path.partition(".")[0] in SIDE_KEYS}
    paths_by_reason = {
        "the protocol keeps apart from the task": protocol,
        "give an account of the reward, and are empty until something is earned": withheld - protocol,
        "hold an image, encoded bytes or a very large array": _binary_paths(context),
    }
    for reason, paths in paths_by_reason.items():
        if names := sorted(paths):
            detail = f"The model is not shown fields that {reason}: {_quoted(names)}."
            yield Assumption(kind="field", subject=", ".join(names), detail=detail, undo=HOW_TO_SHOW)


def _withheld_paths(context: CheckContext) -> set[str]:
    named_fields = context.environment.spec.named_fields
    paths: set[str] = set()
    for replies in context.replies:
        for reply in replies:
            paths.update(hidden_values(reply, replies[0], named_fields))
    return paths


def _binary_paths(context: CheckContext) -> set[str]:
    observations = [observation for episode in context.sample for observation in episode.observations]
    return {path for observation in observations for path, value in leaves(observation) if is_binary(value)}


def _noisy_fields(context: CheckContext) -> Iterator[Assumption]:
    is_set_by_user = context.environment.spec.env.noisy_fields is not None
    if is_set_by_user or not context.has_measured("noise"):
        return
    if names := context.noise.fields:
        yield Assumption(
            kind="tasks",
            subject=", ".join(names),
            detail=f"What varies between two plays of one task in {_quoted(names)} is taken for noise, as "
            "an id or a clock is. The model sees it, but it makes no new task.",
            undo="Set `env.noisy_fields` to the fields that are noise, or to [] for none.",
        )


def _clipped_fields(context: CheckContext) -> Iterator[Assumption]:
    view = context.workload.prompt
    longest: dict[str, int] = {}
    for episode in context.sample:
        for previous, turn in zip([{}, *episode.observations], episode.turns, strict=False):
            for name, text in field_texts(turn.observation, list(view.paths), previous).items():
                longest[name] = max(longest.get(name, 0), len(text))
    clipped = sorted(name for name, length in longest.items() if length > view.field_chars)
    if clipped:
        yield Assumption(
            kind="limit",
            subject="prompt.field_chars",
            detail=f"Fields are clipped in the middle to {view.field_chars} characters, which cuts {_quoted(clipped)}.",
            undo=f"Set `prompt.field_chars` to {max(longest.values())} or more.",
        )


def _cut_episodes(context: CheckContext) -> Iterator[Assumption]:
    spec = context.environment.spec
    cut = sum(episode.end_reason == "max_turns" for episode in context.sample)
    if not cut:
        return
    detail = f"Episodes are cut at {spec.env.max_turns} turns, as {cut} of {len(context.sample)} random ones were."
    undo = "Raise `env.max_turns`."
    if spec.reward.cut_short == "capped":
        detail += " They score no more than the worst episode that finishes."
        undo = "Raise `env.max_turns`, or set `reward.cut_short` to earned."
    yield Assumption(kind="limit", subject="env.max_turns", detail=detail, undo=undo)


def _reward_conversions(context: CheckContext) -> Iterator[Assumption]:
    notes = {reply.reward_note for replies in context.replies for reply in replies if reply.reward_note}
    for note in sorted(notes):
        yield Assumption(kind="reward", subject="reward", detail=note, undo="Scale its parts with `reward.weights`.")


def _quoted(names: list[str]) -> str:
    text = ", ".join(f"`{name}`" for name in names[:MAX_NAMES])
    if len(names) > MAX_NAMES:
        text += f" and {len(names) - MAX_NAMES} more"
    return text
