"""Reads a prompt that is a list of chat messages."""

from typing import Any

Message = dict[str, str]
ROLES = ("system", "user", "assistant")


def as_chat(value: Any) -> list[Message] | None:
    """The messages with their content as text, and those of one role in a row joined. None if it is no chat."""
    if not (isinstance(value, list) and value):
        return None
    if not all(isinstance(each, dict) and "role" in each and "content" in each for each in value):
        return None
    chat: list[Message] = []
    for message in value:
        text = content_text(message["content"])
        if chat and chat[-1]["role"] == message["role"]:
            chat[-1]["content"] += f"\n\n{text}"
        else:
            chat.append({"role": message["role"], "content": text})
    return chat


def content_text(content: Any) -> str:
    """A message's text. Of a list of content blocks, that is the text blocks."""
    if isinstance(content, list):
        return "\n".join(str(block["text"]) for block in content if isinstance(block, dict) and block.get("text"))
    return "" if content is None else str(content)


def chat_fault(chat: list[Message]) -> str | None:
    """Why a model cannot be asked to answer this chat, if it cannot."""
    roles = [message["role"] for message in chat]
    if unknown := [role for role in roles if role not in ROLES]:
        return f"it has a message of the role {unknown[0]!r}, and envlab knows {', '.join(ROLES)}"
    if "system" in roles[1:]:
        return "its system message is not the first"
    if roles[-1] != "user":
        return "it does not end with a message of the user. Move the reply to a column `answer`"
    if next(role for role in roles if role != "system") != "user":
        return "the assistant speaks before the user"
    return None
