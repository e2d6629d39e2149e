"""What envlab assumed about an environment: the choices made on connecting, and those that bite in random play."""

from collections.abc import Iterator

from envs.core.assumptions import Assumption
from envs.core.observation import is_binary, leaves
from envs.core.records import Episode
from envs.core.rendering import field_texts
from envs.core.visibility import PROTOCOL_KEYS, SIDE_KEYS, hidden_values
from envs.health.context import CheckContext

MAX_NAMES = 8
SHOW_IT = "List a field in `prompt.fields` or `prompt.template` to show it."


def assumptions(exam: CheckContext) -> list[Assumption]:
    """Plays nothing: it reads only the episodes that the checks have played."""
    found = [*exam.environment.assumptions, *exam.environment.actions.assumptions()]
    if sample := vars(exam).get("sample"):
        found += [*_hidden_fields(exam, sample), *_noise(exam), *_limits(exam, sample), *_rewards(exam)]
    return found


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(f"`{name}`" for name in names[:MAX_NAMES]) + more


def _hidden_fields(exam: CheckContext, sample: list[Episode]) -> Iterator[Assumption]:
    if exam.workload.prompt.paths:
        return  # The user has chosen the fields.
    named = exam.environment.spec.named_fields
    withheld = {
        path
        for replies in filter(None, exam.replies)
        for reply in replies
        for path in hidden_values(reply, replies[0], named)
    }
    protocol = {path for path in withheld if path in PROTOCOL_KEYS or path.partition(".")[0] in SIDE_KEYS}
    binary = {path for episode in sample for seen in episode.observations for path, v in leaves(seen) if is_binary(v)}
    reasons = {
        "the protocol keeps apart from the task": protocol,
        "give an account of the reward, and are empty until something is earned": withheld - protocol,
        "hold an image, encoded bytes or a very large array": binary,
    }
    for reason, paths in reasons.items():
        if names := sorted(paths):
            detail = f"The model is not shown fields that {reason}: {_listed(names)}."
            yield Assumption(kind="field", subject=", ".join(names), detail=detail, undo=SHOW_IT)


def _noise(exam: CheckContext) -> Iterator[Assumption]:
    noise = vars(exam).get("noise")
    if noise and noise.fields and exam.environment.spec.env.noisy_fields is None:
        yield Assumption(
            kind="tasks",
            subject=", ".join(noise.fields),
            detail=f"What varies between two plays of one task in {_listed(noise.fields)} is taken for noise, as "
            "an id or a clock is. The model sees it, but it makes no new task.",
            undo="Set `env.noisy_fields` to the fields that are noise, or to [] for none.",
        )


def _limits(exam: CheckContext, sample: list[Episode]) -> Iterator[Assumption]:
    view, spec = exam.workload.prompt, exam.environment.spec
    longest: dict[str, int] = {}
    for episode in sample:
        for earlier, turn in zip([{}, *episode.observations], episode.turns, strict=False):
            for name, text in field_texts(turn.observation, list(view.paths), earlier).items():
                longest[name] = max(longest.get(name, 0), len(text))
    if clipped := sorted(name for name, length in longest.items() if length > view.field_chars):
        yield Assumption(
            kind="limit",
            subject="prompt.field_chars",
            detail=f"Fields are clipped in the middle to {view.field_chars} characters, which cuts {_listed(clipped)}.",
            undo=f"Set `prompt.field_chars` to {max(longest.values())} or more.",
        )
    if cut := sum(episode.end_reason == "max_turns" for episode in sample):
        detail = f"Episodes are cut at {spec.env.max_turns} turns, as {cut} of {len(sample)} random ones were."
        undo = "Raise `env.max_turns`."
        if spec.reward.cut_short == "capped":
            detail += " They score no more than the worst episode that finishes."
            undo = "Raise `env.max_turns`, or set `reward.cut_short` to earned."
        yield Assumption(kind="limit", subject="env.max_turns", detail=detail, undo=undo)


def _rewards(exam: CheckContext) -> Iterator[Assumption]:
    for note in sorted({reply.reward_note for replies in exam.replies for reply in replies if reply.reward_note}):
        yield Assumption(kind="reward", subject="reward", detail=note, undo="Scale its parts with `reward.weights`.")
