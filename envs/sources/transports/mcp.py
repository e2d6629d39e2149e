"""A session whose actions are calls of MCP tools.

OpenEnv offers two ways to list and call tools on its socket: `list_tools` and `call_tool` steps, or JSON-RPC in
`mcp` messages. Steps are preferred, since only they carry a reward and `done`.
"""

from dataclasses import dataclass, replace
from typing import Any

from envs.core.errors import Rejected
from envs.core.observation import lookup
from envs.core.payloads import error_text
from envs.core.records import Action, Reply
from envs.sources.errors import StepRefused
from envs.sources.openenv_internals import CALL_TOOL, LIST_TOOLS
from envs.sources.replies import read_reply
from envs.sources.tools import Tool
from envs.sources.transports.websocket import WebSocketSession


class McpSession(WebSocketSession):
    """A session on OpenEnv's socket, with or without tools. Discovery sets its attributes to suit the server."""

    has_tools = True
    has_own_action = True  # whether an action that is not a tool call is sent as a plain step
    calls_by_step = True

    def list_tools(self) -> list[Tool]:
        """Lists the tools by a step, or else by a message. Sets `calls_by_step` to suit the server."""
        try:
            listed = _tool_list(self.request("step", {"type": LIST_TOOLS}))
        except Rejected:
            listed = []
        if not listed:
            return self.list_tools_by_message()
        self.calls_by_step = True
        return _named(listed)

    def list_tools_by_message(self) -> list[Tool]:
        """As `list_tools`, for a server that might take a `list_tools` step for an action of its own."""
        try:
            listed = _tool_list(self._json_rpc("tools/list", {}))
        except Rejected:
            return []
        if listed:
            self.calls_by_step = self._accepts_call_steps()
        return _named(listed)

    def step(self, action: Action) -> Reply:
        is_tool_call = "tool_name" in action and set(action) <= {"tool_name", "arguments"}
        if not self.has_tools or (self.has_own_action and not is_tool_call):
            return super().step(action)
        name = action.get("tool_name")
        arguments = action.get("arguments", {})
        if self.calls_by_step:
            payload = self.request("step", {"type": CALL_TOOL, "tool_name": name, "arguments": arguments})
            return _read_tool_reply(payload)
        result = self._json_rpc("tools/call", {"name": name, "arguments": arguments})
        is_observation = isinstance(result, dict) and "content" not in result
        return _read_tool_reply({"observation": result if is_observation else {"result": result}})

    def _accepts_call_steps(self) -> bool:
        """A server whose action type is `CallToolAction` may refuse `list_tools` steps, and still take calls."""
        try:
            payload = self.request("step", {"type": CALL_TOOL, "tool_name": "", "arguments": {}})
        except Rejected:
            return False
        return lookup(payload, "observation.tool_name") is not None

    def _json_rpc(self, method: str, params: dict[str, Any]) -> Any:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        answer = self.request("mcp", call, reply_type="mcp")
        if error := lookup(answer, "error"):
            raise StepRefused(error_text(error))
        return lookup(answer, "result")


@dataclass(frozen=True)
class _ToolResult:
    value: Any
    error: Any = None


def _tool_list(payload: Any) -> list[Any]:
    listed = lookup(payload, "observation.tools") or lookup(payload, "tools")
    return listed if isinstance(listed, list) else []


def _named(tools: list[Any]) -> list[Tool]:
    return [tool for tool in tools if isinstance(tool, dict) and "name" in tool]


def _read_tool_reply(payload: Any) -> Reply:
    """The reply to a tool call, with the tool's result as the observation. An unpaid error is a refusal."""
    body = lookup(payload, "observation")
    if not isinstance(body, dict):
        return read_reply(payload)
    result = _unwrap(body.get("result"))
    error = body.get("error") or result.error

    observation = {key: value for key, value in body.items() if key not in ("result", "error", "tool_name")}
    if isinstance(result.value, dict):
        observation |= result.value
    else:
        observation["result"] = result.value
    if error:
        observation["error"] = error_text(error)

    reply = read_reply({**payload, "observation": observation})
    if error and reply.reward is None and not reply.done:
        raise StepRefused(error_text(error))
    return replace(reply, raw=payload)


def _unwrap(result: Any) -> _ToolResult:
    """Takes one value out of MCP's result, which holds it up to three times: as text, as data and as structure."""
    if not isinstance(result, dict) or not isinstance(result.get("content"), list):
        return _ToolResult(result)
    text = "\n".join(map(str, lookup(result, "content.text")))
    error = text if result.get("is_error") or result.get("isError") else None
    data = result.get("data") or result.get("structured_content") or result.get("structuredContent")
    # MCP wraps a plain value as `{"result": value}`, which says no more than the text.
    if isinstance(data, dict) and set(data) != {"result"}:
        return _ToolResult(data, error)
    return _ToolResult(text or data, error)
