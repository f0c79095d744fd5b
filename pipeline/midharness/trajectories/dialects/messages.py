"""Anthropic's Messages protocol, in which calls and their results are blocks of content."""

from collections.abc import Iterator
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import (
    Tool,
    calls,
    function_tool,
    objects,
    one_reply,
    returns,
    says,
    thinks,
    whole_replies,
)

# The client runs these, though their schemas are Anthropic's. A date follows in the type.
_BUILT_IN = ("bash_", "text_editor_", "computer_", "memory_")


def chat_messages(request: dict[str, Any]) -> list[Message]:
    """From a request's `system` and `messages`."""
    system = [says("system", request["system"])] if request.get("system") else []
    messages = objects(request.get("messages"), "messages")
    return [*system, *whole_replies(piece for message in messages for piece in pieces_of(message))]


def chat_reply(content: Any) -> Message:
    return one_reply(pieces_of({"role": "assistant", "content": content}))


def chat_tools(tools: Any) -> list[Tool]:
    """Those that the client runs."""
    return [
        function_tool(tool.get("name"), tool.get("description"), tool.get("input_schema"))
        for tool in objects(tools, "tools")
        if tool.get("type") in (None, "custom") or str(tool["type"]).startswith(_BUILT_IN)
    ]


def pieces_of(message: dict[str, Any]) -> Iterator[Message]:
    role, content = str(message.get("role")), message.get("content")
    if isinstance(content, str):
        yield says(role, content)
        return
    blocks = objects(content, "content")
    if role == "assistant":
        yield from filter(None, map(_reply_piece, blocks))
        return
    results = [block for block in blocks if block.get("type") == "tool_result"]
    yield from (returns(block.get("tool_use_id"), block.get("content")) for block in results)
    if rest := [block for block in blocks if block.get("type") != "tool_result"]:
        yield says(role, rest)


def _reply_piece(block: dict[str, Any]) -> Message | None:
    """None for a block that only the server can read, or acts on."""
    match block.get("type"):
        case "text":
            return says("assistant", block.get("text"))
        case "thinking":
            return thinks(block.get("thinking"))
        case "tool_use":
            return calls(block.get("id"), block.get("name"), block.get("input", {}))
    return None
