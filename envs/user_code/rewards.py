"""Calls the user's reward functions with the arguments that TRL would give them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from envs.core.assumptions import Assumption
from envs.core.errors import Lost, UserCodeError
from envs.core.records import UNSCORED, Episode
from envs.core.rendering import render
from envs.core.reward_weights import labels, name_of
from envs.core.spec import RewardSpec
from envs.user_code.process import Raised, UserProcess

Form = Literal["text", "messages"]
Message = dict[str, Any]

MAX_FIELD_CHARS = 100_000
MIN_TIMEOUTS = 4  # A call may take `env.timeout` for each episode, and at least this many times that.
WRONG_FORM_ERRORS = ("TypeError", "AttributeError")
DERIVED_FIELDS = ("training_reward", "first_observation", "observations", "actions")


class Exchange(NamedTuple):
    """An episode as TRL would see it."""

    prompt: list[Message]
    completion: list[Message]
    columns: dict[str, Any]
    form: Form  # that of the prompt, in which TRL gives the completion too


def conversation(episode: Episode) -> Exchange:
    """The episode as a chat. It has no system prompt, since every policy must be scored alike."""
    messages = []
    for turn in episode.turns:
        messages.append({"role": "user", "content": render(turn.observation, [], MAX_FIELD_CHARS)})
        messages.append(reply_message(turn.completion, turn.thinking))
    return Exchange(messages[:1], messages[1:], episode.reset, "messages")


def reply_message(content: str, thinking: str) -> Message:
    return {"role": "assistant", "content": content} | ({"reasoning_content": thinking} if thinking else {})


class _Batch:
    """The episodes that are scored together. What every function gets of them is worked out once."""

    def __init__(self, episodes: Sequence[Episode], exchanges: list[Exchange]) -> None:
        self.episodes = episodes
        self.exchanges = exchanges
        names = dict.fromkeys(name for exchange in exchanges for name in exchange.columns)
        self._in_any_form = {name: [exchange.columns.get(name) for exchange in exchanges] for name in names} | {
            "completion_ids": list(map(_completion_ids, episodes)),
            "episodes": list(map(_record, episodes)),
        }

    def arguments(self, form: Form) -> dict[str, Any]:
        prompts: list[Any] = [exchange.prompt for exchange in self.exchanges]
        completions: list[Any] = [exchange.completion for exchange in self.exchanges]
        if form == "text":
            prompts = [_text(messages, "user") for messages in prompts]
            completions = [_text(messages, "assistant") for messages in completions]
        return self._in_any_form | {"prompts": prompts, "completions": completions}


@dataclass
class RewardFunctions:
    """The functions of one connection. `exchange` lets a kind of environment say what they see of an episode."""

    process: UserProcess = field(default_factory=UserProcess)
    exchange: Callable[[Episode], Exchange] = conversation
    _forms: dict[str, Form] = field(default_factory=dict)  # for each function, the form in which it has worked
    _adapted: list[str] = field(default_factory=list)  # the functions that failed in TRL's form

    def add_task_rewards(self, episodes: Sequence[Episode], spec: RewardSpec) -> None:
        """Sets each episode's `extra` to what `reward.functions` pay it. They count for every policy and phase."""
        if not spec.functions:
            return
        for episode in episodes:
            if episode.instance and episode.instance.generation != self.process.generation:
                episode.end_reason = "lost"
                episode.detail = "The process of your code ended before the episode was scored."
        played = [episode for episode in episodes if episode.turns and episode.end_reason not in UNSCORED]
        for episode, extra in zip(played, self.pay(spec.functions, played, spec), strict=True):
            broken = [name for name, value in extra.items() if not math.isfinite(value)]
            if broken:
                episode.end_reason = "bad_reward"
                episode.detail = f"The reward function {broken[0]} gave {extra[broken[0]]}."
            else:
                episode.extra = extra

    def pay(self, references: Sequence[str], episodes: Sequence[Episode], spec: RewardSpec) -> list[dict[str, float]]:
        """For each episode, what each function paid it, weighted. A function that answers None pays nothing."""
        paid: list[dict[str, float]] = [{} for _ in episodes]
        if not references or not episodes:
            return paid
        batch = _Batch(episodes, list(map(self.exchange, episodes)))
        for reference, label in zip(references, labels(references), strict=True):
            weight = spec.weights.get(label, spec.weights.get(name_of(reference), 1.0))
            rewards = self._rewards(reference, batch, spec)
            if len(rewards) != len(episodes):
                raise UserCodeError(
                    f"The reward function {reference} gave {len(rewards)} rewards for {len(episodes)} episodes."
                )
            for parts, reward in zip(paid, rewards, strict=True):
                if reward is not None:
                    parts[label] = parts.get(label, 0.0) + weight * reward
        return paid

    def assumptions(self) -> Iterator[Assumption]:
        for reference in self._adapted:
            yield Assumption(
                kind="reward",
                subject=name_of(reference),
                detail=f"`{name_of(reference)}` is given completions as {self._forms[reference]}, "
                "since it failed on the form that TRL would choose.",
                undo="Set `reward.completions`.",
            )

    def _rewards(self, reference: str, batch: _Batch, spec: RewardSpec) -> list[float | None]:
        """Tries TRL's form of completions first. A function that fails on it as on a wrong type gets the other."""
        self.process.load_function(reference, "reward function")
        settled = self._forms.get(reference) if spec.completions == "auto" else spec.completions
        usual = batch.exchanges[0].form
        forms: list[Form] = [settled] if settled else [usual, "text" if usual == "messages" else "messages"]
        failures: list[str] = []
        for form in forms:
            try:
                rewards = self._call(reference, batch.arguments(form), batch.episodes)
            except (Raised, Lost) as error:
                failures.append(f"\nWith completions as {form}: {error}" if failures else str(error))
                if str(error).startswith(WRONG_FORM_ERRORS):
                    continue
                break
            self._forms[reference] = form
            if failures:
                self._adapted.append(reference)
                self.process.forget_traceback(failures[0])
            return rewards
        raise UserCodeError(f"The reward function {reference} failed: {''.join(failures)}")

    def _call(self, reference: str, arguments: dict[str, Any], episodes: Sequence[Episode]) -> list[float | None]:
        seconds = self.process.timeout * max(MIN_TIMEOUTS, len(episodes))
        ended = [episode.instance.key for episode in episodes if episode.instance]
        return self.process.call("reward", seconds, reference=reference, arguments=arguments, ended=ended)


def _text(messages: list[Message], role: str) -> str:
    return "\n".join(message["content"] for message in messages if message["role"] == role)


def _completion_ids(episode: Episode) -> list[int]:
    """The token ids that a local model wrote. Other policies leave none."""
    return [token for turn in episode.turns if turn.sample is not None for token in turn.sample.reply]


def _record(episode: Episode) -> dict[str, Any]:
    return episode.model_dump() | {name: getattr(episode, name) for name in DERIVED_FIELDS}
