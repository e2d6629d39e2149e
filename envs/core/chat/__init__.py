"""A client for an OpenAI-compatible chat endpoint, which may be a policy, a teacher, an advisor, a judge or a red team.

endpoint.py   one model behind the API: what is asked of it, and what is tried after a refusal
request.py    a request's body, and the workarounds for what a server does not take
reply.py      a response's body, read as text, reasoning or a refusal
failures.py   an error's body, read as a cause
api.py        HTTP, through the `openai` package
"""

from envs.core.chat.endpoint import MAX_CONCURRENT_REQUESTS, Endpoint
from envs.core.chat.failures import KEY_VARIABLE, ContextFull
from envs.core.chat.reply import ChatReply
from envs.core.chat.request import Message

__all__ = ["KEY_VARIABLE", "MAX_CONCURRENT_REQUESTS", "ChatReply", "ContextFull", "Endpoint", "Message"]
