"""One model behind a chat API. What the server does not take is learnt from its refusals, never from a name."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

from envs.core.chat.api import Api
from envs.core.chat.failures import KEY_VARIABLE, BadResponse, Cause, ContextFull
from envs.core.chat.reply import FILTERED, ChatReply, read_reply
from envs.core.chat.request import CAUTIONS, SCHEMA_WORKAROUNDS, ChatRequest, Message, Workaround, for_llama_cpp
from envs.core.errors import EndpointError
from envs.core.records import canonical

MAX_CONCURRENT_REQUESTS = 8
REASONING_TOKENS = 16_384  # on top of the answer's, for a model that is seen to reason
REFUSALS_OF_A_SCHEMA = 2  # before it is no longer sent, since one may have been about something else
MAX_MODELS_SHOWN = 5
# The `owned_by` of these servers' models. Both drop the tools in silence if the chat template has no place for them.
LLAMA_CPP = "llamacpp"
VLLM = "vllm"

logger = logging.getLogger(__name__)


class Endpoint:
    """Making one checks that the API can be reached. Threads may share it.

    `address` is the API's base, and may end in `#model`. Otherwise the first model that the API lists is used.
    """

    def __init__(self, address: str) -> None:
        base, _, model = address.partition("#")
        base = base.rstrip("/").removesuffix("/chat/completions")
        if "@" in base or "?" in base:
            raise EndpointError(f"An endpoint's address is stored with the run, so give its key in {KEY_VARIABLE}.")
        self.cautions: list[str] = []  # how its replies differ from what was asked for
        self.failures_in_a_row = 0
        self._api = Api(base)
        self._workarounds: set[Workaround] = set()
        self._schema_refusals: Counter[tuple[str, Workaround]] = Counter()
        self._reasons = False

        try:
            listed = self._api.models()
        except BadResponse:
            if not model:
                raise
            listed = []  # Not every API lists its models, nor to every key.
        self.base = self._api.base
        self._listed = [each["id"] for each in listed]
        self._server = listed[0].get("owned_by") if listed else None
        self._may_ignore_tools = self._server in (LLAMA_CPP, VLLM)
        self.model = model or next(iter(self._listed), "")
        if not self.model:
            raise EndpointError(f"{self.base} lists no model. Name one, as in {self.base}#model.")
        if not model and len(listed) > 1:
            self._caution(f"lists {len(listed)} models, and the first, {self.model}, is used. Name one after `#`")
        if self._server == LLAMA_CPP and len(listed) == 1:  # It answers to any name.
            self.model = self._listed[0]
            if model not in ("", self.model, *(listed[0].get("aliases") or [])):
                self._caution(f"has no model {model}, and answers with {self.model}")

    def complete(
        self,
        messages: list[Message],
        schema: dict[str, Any] | None,
        temperature: float,
        max_tokens: int,
        tools: list[dict[str, Any]] | None = None,
        must_call: bool = False,
    ) -> ChatReply:
        """Asks for the next message, constrained to `schema` or to one call of a tool as far as the server can.

        `max_tokens` is for the answer, not for reasoning. Raises `EndpointError`, or its `ContextFull`.
        """
        if self._server == LLAMA_CPP:
            schema = for_llama_cpp(schema)
            tools = for_llama_cpp(tools)
        request = ChatRequest(self.model, messages, temperature, max_tokens, schema, tools, must_call)
        try:
            reply = self._ask_with_room_to_reason(request, max_tokens)
        except ContextFull:
            raise
        except EndpointError:
            self.failures_in_a_row += 1
            raise
        self.failures_in_a_row = 0
        if tools and self._may_ignore_tools:
            self._require_tools_in_prompt(request, reply)
        if must_call and reply.has_tool_calls:
            # llama.cpp may return several calls though one was asked for. vLLM keeps the first, as a grammar would.
            return replace(reply, text=reply.text.partition("\n")[0])
        return reply

    def _ask_with_room_to_reason(self, request: ChatRequest, max_tokens: int) -> ChatReply:
        if not self._reasons:
            reply = self._ask(request)
            if reply.has_reasoned:
                self._reasons = True
            if not (reply.has_reasoned and reply.cut_off):
                return reply
        return self._ask(replace(request, max_tokens=max_tokens + REASONING_TOKENS))

    def _ask(self, request: ChatRequest) -> ChatReply:
        """Sends the request, changed after each refusal for as long as there is something to try."""
        schema_key = canonical(request.schema)
        known = self._workarounds | {
            each for each in SCHEMA_WORKAROUNDS if self._schema_refusals[schema_key, each] >= REFUSALS_OF_A_SCHEMA
        }
        tried = set(known)
        while True:
            try:
                body = self._api.chat(request.body(tried))
                break
            except BadResponse as error:
                if error.cause is Cause.TOO_LONG and request.max_tokens is not None:
                    # vLLM and OpenAI refuse a prompt that fits, if the longest reply allowed would not.
                    request = replace(request, max_tokens=None)
                elif error.cause is Cause.BAD_REQUEST and (workaround := request.next_workaround(error.failure, tried)):
                    tried.add(workaround)
                else:
                    return self._reply_or_raise(error)
        reply = read_reply(body, self.base)
        self._learn(tried, known, schema_key)  # Only now is it known that the changes helped.
        return reply

    def _reply_or_raise(self, error: BadResponse) -> ChatReply:
        """Some errors report what the model did, and are replies like any other."""
        match error.cause:
            case Cause.SPENT:
                return ChatReply(cut_off=True, has_reasoned=True)
            case Cause.UNPARSED:
                return ChatReply(error.failure.unparsed or "")
            case Cause.FILTERED:
                return ChatReply(refusal=FILTERED)
            case Cause.TOO_LONG:
                raise ContextFull(str(error)) from error
            case Cause.NO_MODEL if self._listed:
                raise EndpointError(f"{error} It lists {', '.join(self._listed[:MAX_MODELS_SHOWN])}.") from error
        raise error

    def _learn(self, tried: set[Workaround], known: set[Workaround], schema_key: str) -> None:
        for workaround in Workaround:
            if workaround not in tried - known:
                continue
            if workaround in SCHEMA_WORKAROUNDS:
                self._schema_refusals[schema_key, workaround] += 1
            else:
                self._workarounds.add(workaround)
            is_superseded = workaround is Workaround.LAX_SCHEMA and Workaround.NO_SCHEMA in tried
            if workaround in CAUTIONS and not is_superseded:
                self._caution(CAUTIONS[workaround])

    def _require_tools_in_prompt(self, request: ChatRequest, reply: ChatReply) -> None:
        """Raises if the prompt is as long without the tools, since a model that never saw them cannot be scored."""
        if not reply.has_tool_calls:
            if not reply.prompt_tokens:
                return
            if self._ask(replace(request, tools=None, max_tokens=1)).prompt_tokens == reply.prompt_tokens:
                raise EndpointError(
                    f"The endpoint {self.base} does not show {self.model} the tools: its chat template has no place "
                    "for them. Set `actions.format` to json, or serve it with another template."
                )
        self._may_ignore_tools = False

    def _caution(self, predicate: str) -> None:
        sentence = f"The endpoint {self.base} {predicate}."
        if sentence not in self.cautions:
            self.cautions.append(sentence)
            logger.warning(sentence)
