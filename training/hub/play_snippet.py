"""Plays the model in this folder as it was trained to play, without envlab.

    pip install httpx jinja2 jsonschema llguidance numpy pydantic
    pip install "transformers>=5.27"  # unless a server plays through its chat API
    pip install torch peft            # unless a server plays

    player = load("this/folder")                              # under transformers
    player = load("this/folder", "http://localhost:8080/v1")  # or at an OpenAI-compatible server

    episode = player.episode()
    action = episode.act(observation)  # once a turn

play.json holds the prompt and the schema. play_parts.py has the code that training worded and read messages with.
"""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np

from envs.core.chat.endpoint import LLAMA_CPP
from envs.core.ports import LOOPBACK
from envs.core.records import Action, Decision, Observation, Reply, Turn
from envs.core.spec import ActionSpec
from envs.core.visibility import observed
from envs.play.episode import MAX_INVALID_IN_A_ROW
from envs.schema.nodes import Schema
from envs.schema.rules import ActionRules
from envs.sources.replies import read_reply
from training.prompts.cursor import Cursor, FreeCursor
from training.prompts.dialogue import Dialogue
from training.prompts.formats import make_format
from training.prompts.grammar import Allowed, Grammars
from training.prompts.prompt import Conversation, Prompter
from training.prompts.thinking import NOW_REPLY
from training.sampling.endpoint import TOKEN_BUDGET_FACTOR
from training.spec.run_spec import PromptSpec

SERVER_SECONDS = 300
LIKELIEST_TOKENS = 256  # that llama.cpp is asked for at a choice


def load(folder: str | Path, url: str | None = None, model: str | None = None, api_key: str | None = None) -> "Player":
    """With a `url`, a server plays: its `model`, or else the first that it lists."""
    config = json.loads(Path(folder, "play.json").read_text("utf-8"))
    if not url:
        return LocalPlayer(config, str(folder))
    server = Server(url, model, api_key)
    if server.owner == LLAMA_CPP and not config["always_chat"]:
        return LlamaCppPlayer(config, str(folder), server)
    return ChatPlayer(config, server)


class Server:
    def __init__(self, url: str, model: str | None, api_key: str | None) -> None:
        headers = {"authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        is_remote = urlsplit(url).hostname not in LOOPBACK
        self.http = httpx.Client(base_url=url, headers=headers, timeout=SERVER_SECONDS, trust_env=is_remote)
        try:
            listed = self._request("GET", "models")["data"]
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            if not model:
                raise
            listed = []  # Not every API lists its models.
        self.model = model or listed[0]["id"]
        self.owner = listed[0].get("owned_by") if listed else None

    def complete(self, route: str, body: dict[str, Any]) -> Any:
        return self._request("POST", route, json={"model": self.model, **body})["choices"][0]

    def _request(self, method: str, path: str, **options: Any) -> Any:
        response = self.http.request(method, path, **options)
        if not response.is_success:
            raise httpx.HTTPError(f"{response.url} answers HTTP {response.status_code}: {response.text[:300]}")
        return response.json()


class Episode:
    """Remembers one episode's turns, of which the model sees as many as it did in training."""

    def __init__(self, player: "Player") -> None:
        self.player = player
        self.turns: list[Turn] = []
        self._reset: Reply | None = None

    def act(self, observation: Any, error: str | None = None) -> Action:
        """Takes an observation, or the environment's whole reply. If that refused the last action, `error` says why."""
        config = self.player.config
        if isinstance(observation, str | list) and config["shown_field"]:
            observation = {config["shown_field"]: observation}
        reply = read_reply(observation)
        self._reset = self._reset or reply
        visible = observed(reply, self._reset, self.player.prompt_spec.paths)  # without the reward, as in training
        if error and self.turns:
            self.turns[-1].error = error
        for _ in range(MAX_INVALID_IN_A_ROW):
            decision = self.player.decide(self.turns, visible)
            if decision is None:
                raise RuntimeError("The episode no longer fits the context that the model was trained with.")
            self.turns.append(Turn(**dict(decision), observation=visible))
            if decision.action is not None and not decision.error:
                return decision.action
        raise RuntimeError(f"The model gave no valid action. {self.turns[-1].error}")


class Player(ABC):
    """The model with its prompt. Only `reply` depends on the engine."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.prompt_spec = PromptSpec(**config["prompt"])
        self.actions = ActionRules(
            config["environment_schema"],
            ActionSpec(**config["actions"]),
            config["action_schema"],
            config["choices_from_observation"],
        )
        self.format = make_format(self.actions)
        self.prompter = Prompter(config["goal"], config["instructions"], self.prompt_spec, None, config["shown_field"])

    def episode(self) -> Episode:
        return Episode(self)

    def decide(self, history: Sequence[Turn], observation: Observation) -> Decision | None:
        schema = self.format.schema(self.actions.schema_at(observation))
        return self.reply(self.prompter.conversation(history, observation), schema)

    def __call__(self, text: str, history: Sequence[dict[str, str]] = (), schema: Any = ...) -> Any:
        """Answers a message that is worded already, after earlier chat messages: with parsed JSON, or else text."""
        schema = self.config["schema"] if schema is ... else schema
        users = [message["content"] for message in history[::2]]
        turns = [Turn(completion=message["content"], observation={}) for message in history[1::2]]
        decision = self.reply(Conversation(self.config["system"], [*users, text], turns), schema)
        if decision is None:
            raise RuntimeError("The messages do not fit the context that the model was trained with.")
        if not schema:
            return decision.completion
        toolbox = self.format.toolbox
        return toolbox.call(decision.action) if toolbox and decision.action else json.loads(decision.completion)

    @abstractmethod
    def reply(self, conversation: Conversation, schema: Schema | None) -> Decision | None:
        """The model's next turn, or None if the context is full."""


class TokenPlayer(Player):
    """Plays with the token ids and the grammar of training. Use it from one thread at a time."""

    def __init__(self, config: dict[str, Any], folder: str) -> None:
        from transformers import AutoConfig, AutoTokenizer, GenerationConfig

        super().__init__(config)
        self.source = config["model"] or folder  # An adapter names its base model.
        self.origin = {"revision": config["revision"], "trust_remote_code": config["trust_remote_code"]}
        tokenizer = AutoTokenizer.from_pretrained(self.source, **self.origin)
        sizes = AutoConfig.from_pretrained(self.source, **self.origin).get_text_config()
        try:
            stops = GenerationConfig.from_pretrained(self.source, revision=config["revision"]).eos_token_id
        except OSError:
            stops = sizes.eos_token_id
        environment: Any = SimpleNamespace(actions=self.actions, goal=config["goal"], shown_field=config["shown_field"])
        self.dialogue = Dialogue(tokenizer, environment, self.prompt_spec, None)
        self.format = self.dialogue.format
        self.vocab_size = sizes.vocab_size
        self.grammars = Grammars(tokenizer, self.vocab_size, self.actions.spec)
        template = self.dialogue.template
        configured = np.ravel(stops or []).tolist()
        self.end_tokens = (template.end_of_turn[-1], template.end_of_call[-1], tokenizer.eos_token_id, *configured)
        self.positions = getattr(sizes, "max_position_embeddings", None) or math.inf
        room = self.positions - 2 * (self.actions.budgets.turn + self.actions.spec.think_tokens)
        self.max_context = min(self.prompt_spec.max_tokens, max(room, self.positions // 2))

    def reply(self, conversation: Conversation, schema: Schema | None) -> Decision | None:
        template = self.dialogue.template
        context = self.dialogue.context(conversation)
        if len(context) > self.max_context:
            return None
        reply = []
        if thinking := self.dialogue.thinking:
            ends = (*self.end_tokens, thinking.end[-1])
            thought = FreeCursor(self.grammars.any_token, ends, self.actions.spec.think_tokens)
            self._write(context + thinking.opening, thought)
            reply += thinking.closed(thought.ids)

        cursor: Cursor | FreeCursor
        if schema:
            cursor = Cursor(self.grammars.compiled(schema), self.config["max_tokens"])
            reply += template.call_opening
            self._write(context + reply, cursor)
            body = cursor.ids
            reply += body + template.call_closing + template.end_of_call
        else:
            cursor = FreeCursor(self.grammars.any_token, self.end_tokens, self.config["max_tokens"])
            self._write(context + reply, cursor)
            body = cursor.ids if cursor.cut_off else cursor.ids[:-1]
            reply += body + template.end_of_turn if cursor.cut_off else cursor.ids

        text = self.grammars.tokenizer.decode_bytes(body).replace(b"\xff", b"")  # It marks a special token.
        decision = self.format.parse(text.decode(errors="replace"), cursor.cut_off)
        decision.closed_by_budget = cursor.closed_by_budget
        decision.prompt = template.tokenizer.decode(context)
        decision.sample = SimpleNamespace(reply=reply)  # Later turns repeat these very ids.
        return decision

    @abstractmethod
    def _write(self, context: list[int], cursor: Cursor | FreeCursor) -> None:
        """Completes the cursor, which forces some tokens and lets the model choose the others."""

    def _choose(self, logits: np.ndarray, allowed: Allowed) -> int:
        tokens = allowed.mask(len(logits)).nonzero()[0]
        scores = logits[tokens]
        if temperature := self.config["temperature"]:  # The maximum after Gumbel noise is a sample of the softmax.
            scores = scores / temperature + np.random.default_rng().gumbel(size=len(scores))
        return int(tokens[scores.argmax()])


class LocalPlayer(TokenPlayer):
    """Plays under transformers."""

    def __init__(self, config: dict[str, Any], folder: str) -> None:
        import torch
        import transformers

        super().__init__(config, folder)
        has_gpu = torch.cuda.is_available()
        self.model: Any = getattr(transformers, config["auto_class"]).from_pretrained(
            self.source, dtype=config["gpu_dtype" if has_gpu else "dtype"], **self.origin
        )
        if config["model"]:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, folder)
        self.model.to("cuda" if has_gpu else "cpu").eval()
        self._cached: tuple[list[int], Any] = ([], None)

    def _write(self, context: list[int], cursor: Cursor | FreeCursor) -> None:
        import torch

        allowed = cursor.next_branch()

        def follow_cursor(ids: Any, logits: Any) -> Any:
            nonlocal allowed
            position = ids.shape[1] - len(context)
            if allowed and position == len(cursor.ids):
                cursor.choose(self._choose(logits[0].float().cpu().numpy(), allowed))
                allowed = cursor.next_branch()
            only = torch.full_like(logits, -math.inf)
            only[0, cursor.ids[position]] = 0
            return only

        prompt = context + cursor.ids
        if allowed and len(prompt) < self.positions:
            ids = torch.tensor([prompt], device=self.model.device)
            output = self.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                cache=self._reusable_cache(prompt),
                logits_processor=[follow_cursor],
                stopping_criteria=[lambda *_, **__: torch.tensor([allowed is None], device=ids.device)],
                max_length=self.positions,
                do_sample=False,
                repetition_penalty=1.0,
                return_dict_in_generate=True,
            )
            self._cached = (output.sequences[0, :-1].tolist(), output.cache)
        cursor.cut_off |= allowed is not None

    def _reusable_cache(self, prompt: list[int]) -> Any:
        """The last KV cache, cut to the start that it shares with the prompt. Only full attention can be cut so."""
        from transformers.cache_utils import DynamicLayer

        ids, cache = self._cached
        self._cached = ([], None)
        shared = len(os.path.commonprefix([ids, prompt[:-1]]))  # noqa: RUF071 - not paths
        if not shared or {type(layer) for layer in getattr(cache, "layers", [])} != {DynamicLayer}:
            return None
        if shared < len(ids):
            cache.crop(shared - len(ids))
        return cache


class LlamaCppPlayer(TokenPlayer):
    """Plays at llama.cpp's server, with one request for each token that the model chooses.

    That server's own grammar would let the model spell the forced text, which it has never learnt to do.
    """

    def __init__(self, config: dict[str, Any], folder: str, server: Server) -> None:
        super().__init__(config, folder)
        self.server = server
        self._plain_token = self.dialogue.template.encode("a")[-1]

    def _write(self, context: list[int], cursor: Cursor | FreeCursor) -> None:
        while allowed := cursor.next_branch():
            prompt = context + cursor.ids
            if len(prompt) >= self.positions:
                cursor.cut_off = True
                return
            logits = self._logits(prompt, LIKELIEST_TOKENS)
            if np.isinf(logits[allowed.mask(len(logits))]).all():
                logits = self._logits(prompt, self.vocab_size)
            cursor.choose(self._choose(logits, allowed))

    def _logits(self, prompt: list[int], count: int) -> np.ndarray:
        """Those of the `count` likeliest next tokens, with -inf for the others."""
        # The token that it writes is not used, but it answers with an error if that is only a part of a character.
        body = {"prompt": prompt, "max_tokens": 1, "logprobs": count, "logit_bias": {self._plain_token: 1000}}
        logits = np.full(self.vocab_size, -math.inf)
        for token in self.server.complete("completions", body)["logprobs"]["content"][0]["top_logprobs"]:
            logits[token["id"]] = token["logprob"]
        return logits


class ChatPlayer(Player):
    """Plays at an OpenAI-compatible server, which applies the chat template and its own grammar for the schema."""

    def __init__(self, config: dict[str, Any], server: Server) -> None:
        super().__init__(config)
        self.server = server

    def reply(self, conversation: Conversation, schema: Schema | None) -> Decision:
        messages = self._messages(conversation)
        think_tokens = self.actions.spec.think_tokens
        thought = ""
        if think_tokens and self.config["thinking"]["instructions"]:  # It thinks in a message of its own.
            thought = self._complete(messages, think_tokens)["message"].get("content") or ""
            messages += _thinking_messages(thought)

        options: dict[str, Any] = {}
        if schema and self.format.toolbox:
            options["tool_choice"] = "required"
        elif schema:
            options["response_format"] = {"type": "json_schema", "json_schema": {"name": "action", "schema": schema}}
        choice = self._complete(messages, TOKEN_BUDGET_FACTOR * self.config["max_tokens"] + think_tokens, **options)
        calls = choice["message"].get("tool_calls")
        text = json.dumps(calls[0]["function"]) if calls else choice["message"].get("content") or ""
        decision = self.format.parse(text, choice.get("finish_reason") == "length")
        if decision.action is not None and (schema or calls):
            decision.completion = self.format.serialise(decision.action)  # with the spacing of training
        decision.thinking = thought
        return decision

    def _messages(self, conversation: Conversation) -> list[dict[str, Any]]:
        first, *later = conversation.users
        messages: list[dict[str, Any]] = []
        if conversation.system:
            messages.append({"role": "system", "content": conversation.system})
        messages.append({"role": "user", "content": first})
        for number, (turn, text) in enumerate(zip(conversation.turns, later, strict=True)):
            if turn.thinking:
                messages += _thinking_messages(turn.thinking)
            if self.format.toolbox and turn.action is not None:
                name, arguments = self.format.toolbox.call(turn.action).values()
                function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
                call = {"id": f"call{number:05}", "type": "function", "function": function}
                messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            else:
                messages += [{"role": "assistant", "content": turn.completion}, {"role": "user", "content": text}]
        return messages

    def _complete(self, messages: list[dict[str, Any]], max_tokens: int, **options: Any) -> Any:
        body = {"messages": messages, "max_tokens": max_tokens, **options}
        body["temperature"] = self.config["temperature"]
        template_options = dict(self.config["template_options"])
        if self.format.toolbox:
            body["tools"] = template_options.pop("tools")
            body["parallel_tool_calls"] = False
        if template_options:
            body["chat_template_kwargs"] = template_options
        return self.server.complete("chat/completions", body)


def _thinking_messages(thought: str) -> list[dict[str, Any]]:
    return [{"role": "assistant", "content": thought}, {"role": "user", "content": NOW_REPLY}]
