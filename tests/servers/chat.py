"""An OpenAI-compatible endpoint that answers by a rule, and records what it was asked.

`Plain` is the least that a chat API does. Its subclasses refuse and answer as OpenAI, vLLM 0.29 and llama.cpp b9222 do.
A token is a word.
"""

import json
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

RETRY_AT_ONCE = {"retry-after-ms": "1"}  # Spares the tests the client's pauses.


@dataclass
class Said:
    """What a model writes, before its server shapes it."""

    text: str = ""
    thinking: str = ""
    call: dict | None = None  # the tool's name and arguments


@dataclass
class Plain:
    key: str | None = None
    context: int = 100_000

    prefix = ""
    owner = "someone"
    reasoning_field = None  # None leaves the reasoning in the text, between tags.

    def error(self, status, message, **fields):
        return JSONResponse({"error": message}, status, headers=RETRY_AT_ONCE)

    def refuse_key(self, path, given):
        return self.error(401, "Unauthorized")

    def refuse(self, body, prompt_tokens, limit):
        """The error for a request that it does not take, if any."""

    def prompt_tokens(self, body):
        return len(json.dumps([body["messages"], body.get("tools")]).split())

    def complete(self, said, prompt_tokens, limit):
        room = min(limit or self.context, self.context - prompt_tokens)
        thoughts = said.thinking.split()
        words = said.text.split()
        is_spent = len(thoughts) >= room
        is_cut = len(thoughts) + len(words) > room
        thinking = " ".join(thoughts[:room])
        text = " ".join(words[: max(0, room - len(thoughts))]) if is_cut else said.text

        message = {"role": "assistant", "content": text}
        if thinking and self.reasoning_field:
            message[self.reasoning_field] = thinking
        elif thinking:
            message["content"] = f"<think>\n{thinking}" + ("" if is_spent else f"\n</think>\n\n{text}")
        finish = "length" if is_cut or is_spent else "stop"
        if said.call and not is_spent:
            function = {"name": said.call["name"], "arguments": json.dumps(said.call["arguments"])}
            message |= {"content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
            finish = "tool_calls"
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": {"prompt_tokens": prompt_tokens}}


@dataclass
class OpenAi(Plain):
    """A reasoning model, whose reasoning is counted and never shown."""

    prefix = "/v1"
    owner = "openai"
    reasoning_field = "hidden"

    def error(self, status, message, param=None, code=None, kind="invalid_request_error"):
        error = {"message": message, "type": kind, "param": param, "code": code}
        return JSONResponse({"error": error}, status, headers=RETRY_AT_ONCE)

    def refuse_key(self, path, given):
        return self.error(401, f"Incorrect API key provided: {given[:8]}***.", code="invalid_api_key")

    def refuse(self, body, prompt_tokens, limit):
        if body["model"] != "rule":
            message = f"The model `{body['model']}` does not exist or you do not have access to it."
            return self.error(404, message, code="model_not_found")
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported with this model. "
            message += "Use 'max_completion_tokens' instead."
            return self.error(400, message, "max_tokens", "unsupported_parameter")
        if body.get("temperature", 1) != 1:
            message = f"Unsupported value: 'temperature' does not support {body['temperature']} with this model."
            return self.error(400, message, "temperature", "unsupported_value")
        if "response_format" in body and (problem := self._schema_problem(**body["response_format"]["json_schema"])):
            return self.error(400, f"Invalid schema for response_format 'reply': {problem}", "response_format")
        if prompt_tokens + (limit or 0) > self.context:
            message = f"This model's maximum context length is {self.context} tokens."
            return self.error(400, message, "messages", "context_length_exceeded")
        return None

    def _schema_problem(self, name, schema, strict=False):
        if schema.get("type") != "object":
            return """schema must be a JSON Schema of 'type: "object"', got 'type: "None"'."""
        if strict and schema.get("additionalProperties") is not False:
            return "In context=(), 'additionalProperties' is required to be supplied and to be false."
        if strict and (missing := set(schema["properties"]) - set(schema.get("required", []))):
            return f"In context=(), 'required' must include every key in properties. Missing '{missing.pop()}'."
        return None

    def complete(self, said, prompt_tokens, limit):
        body = super().complete(said, prompt_tokens, limit)
        message = body["choices"][0]["message"]
        message["refusal"] = None
        body["usage"]["completion_tokens_details"] = {"reasoning_tokens": len(message.pop("hidden", "").split())}
        return body


@dataclass
class Vllm(Plain):
    has_tool_parser: bool = True

    prefix = "/v1"
    owner = "vllm"
    reasoning_field = "reasoning"

    def error(self, status, message, param=None, kind="BadRequestError"):
        error = {"message": message, "type": kind, "param": param, "code": status}
        return JSONResponse({"error": error}, status, headers=RETRY_AT_ONCE)

    def refuse_key(self, path, given):
        return JSONResponse({"error": "Unauthorized"}, 401)

    def refuse(self, body, prompt_tokens, limit):
        if body["model"] != "rule":
            return self.error(404, f"The model `{body['model']}` does not exist.", "model", "NotFoundError")
        if "tools" in body and not self.has_tool_parser:
            if "tool_choice" in body:
                return self.error(400, 'tool_choice="required" requires --tool-call-parser to be set')
            message = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
            return self.error(400, message)
        if (limit or 0) > self.context:
            message = f"max_tokens={limit} cannot be greater than max_model_len=max_total_tokens={self.context}."
            return self.error(400, message, "max_tokens")
        if prompt_tokens + (limit or 0) > self.context:
            message = f"This model's maximum context length is {self.context} tokens. However, you requested "
            message += f"{limit or 0} output tokens and your prompt contains {prompt_tokens} input tokens."
            return self.error(400, message, "input_tokens")
        return None

    def complete(self, said, prompt_tokens, limit):
        body = super().complete(said, prompt_tokens, limit)
        message = body["choices"][0]["message"]
        message["content"] = message["content"] or None
        return body


@dataclass
class LlamaCpp(Plain):
    """It answers to any model's name, and lists its own without a key."""

    template_has_tools: bool = True

    owner = "llamacpp"
    reasoning_field = "reasoning_content"

    def error(self, status, message, kind="server_error"):
        return JSONResponse({"error": {"code": status, "message": message, "type": kind}}, status, RETRY_AT_ONCE)

    def refuse_key(self, path, given):
        return None if path.endswith("/models") else self.error(401, "Invalid API Key", "authentication_error")

    def prompt_tokens(self, body):
        return super().prompt_tokens(body if self.template_has_tools else body | {"tools": None})

    def refuse(self, body, prompt_tokens, limit):
        if prompt_tokens < self.context:
            return None
        message = f"request ({prompt_tokens} tokens) exceeds the available context size ({self.context} tokens)"
        return self.error(400, f"{message}, try increasing it", "exceed_context_size_error")


def chat(answer, server=None):
    """`answer(system, user)` gives the reply's text, a `Said`, an HTTP status to fail with, or a whole response.

    `app.state.asked` holds the body of each chat request, and `app.state.headers` the headers of every request.
    """
    server = server or Plain()
    app = FastAPI()
    app.state.asked = []
    app.state.headers = []

    def refuse_key(request):
        app.state.headers.append(dict(request.headers))
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        return server.refuse_key(request.url.path, given) if server.key not in (None, given) else None

    @app.get(f"{server.prefix}/models")
    def models(request: Request):
        return refuse_key(request) or {"data": [{"id": "rule", "owned_by": server.owner}]}

    @app.post(f"{server.prefix}/chat/completions")
    def complete(body: dict, request: Request):
        app.state.asked.append(body)
        prompt_tokens = server.prompt_tokens(body)
        limit = body.get("max_completion_tokens", body.get("max_tokens"))
        if refusal := refuse_key(request) or server.refuse(body, prompt_tokens, limit):
            return refusal
        reply = answer(body["messages"][0]["content"], body["messages"][-1]["content"])
        if isinstance(reply, int):
            return server.error(reply, "refused")
        if isinstance(reply, Response | dict):
            return reply
        return server.complete(Said(reply) if isinstance(reply, str) else reply, prompt_tokens, limit)

    return app
