"""MCP tools as actions, called by `call_tool` steps or by `mcp` messages on the same socket."""

import contextlib
import json
from typing import Any

from envs.core.errors import Rejected
from envs.core.observation import lookup
from envs.core.payloads import error_text
from envs.core.records import Action, Reply
from envs.sources.address import Address
from envs.sources.replies import read_reply
from envs.sources.websocket import WebSocketSession


class McpSession(WebSocketSession):
    """With `typed`, the server also has an action of its own, which is sent as a plain step."""

    def __init__(self, address: Address, timeout: float, by_steps: bool = True, typed: bool = False) -> None:
        super().__init__(address, timeout)
        self.by_steps = by_steps
        self.typed = typed

    def list_tools(self, try_step: bool = True) -> list[dict[str, Any]]:
        """Steps are preferred, since only they carry a reward and `done`."""
        for by_steps in (True, False) if try_step else (False,):
            with contextlib.suppress(Rejected):
                payload = self.ask("step", {"type": "list_tools"}) if by_steps else self._call("tools/list", {})
                tools = lookup(payload, "observation.tools") or lookup(payload, "tools")
                if isinstance(tools, list) and tools:
                    self.by_steps = by_steps or self._takes_call_steps()
                    return [tool for tool in tools if isinstance(tool, dict) and "name" in tool]
        return []

    def step(self, action: Action) -> Reply:
        is_call = "tool_name" in action and set(action) <= {"tool_name", "arguments"}
        if self.typed and not is_call:
            return super().step(action)
        name = action.get("tool_name")
        arguments = action.get("arguments", {})
        if self.by_steps:
            return _read_call(self.ask("step", {"type": "call_tool", "tool_name": name, "arguments": arguments}))
        result = self._call("tools/call", {"name": name, "arguments": arguments})
        is_observation = isinstance(result, dict) and "content" not in result
        return _read_call({"observation": result if is_observation else {"result": result}})

    def _error(self, kind: str, data: Any) -> Exception:
        error = super()._error(kind, data)
        if kind == "reset":
            error.add_note(json.dumps(data))  # The message is clipped, and the whole may list the tasks.
        return error

    def _takes_call_steps(self) -> bool:
        """A server typed for `call_tool` alone may refuse `list_tools` steps, and still take calls."""
        try:
            payload = self.ask("step", {"type": "call_tool", "tool_name": "", "arguments": {}})
        except Rejected:
            return False
        return lookup(payload, "observation.tool_name") is not None

    def _call(self, method: str, params: dict[str, Any]) -> Any:
        answer = self.ask("mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, expected="mcp")
        if error := lookup(answer, "error"):
            raise Rejected(error_text(error))
        return lookup(answer, "result")


def _read_call(payload: Any) -> Reply:
    """Unwraps MCP's result, which holds the same value up to three times."""
    body = lookup(payload, "observation")
    if not isinstance(body, dict):
        return read_reply(payload)
    result, error = body.get("result"), body.get("error")
    if isinstance(result, dict) and isinstance(result.get("content"), list):
        text = "\n".join(map(str, lookup(result, "content.text")))
        error = error or (text if result.get("is_error") or result.get("isError") else None)
        data = result.get("data") or result.get("structured_content") or result.get("structuredContent")
        result = data if isinstance(data, dict) and set(data) != {"result"} else text or data
    shown = {key: value for key, value in body.items() if key not in ("result", "error", "tool_name")}
    shown |= result if isinstance(result, dict) else {"result": result}
    reply = read_reply({**payload, "observation": shown | ({"error": error_text(error)} if error else {})})
    if error and reply.reward is None and not reply.done:
        raise Rejected(error_text(error))
    return Reply(**{**vars(reply), "raw": payload})
