"""Lists of messages as data sets and harnesses save them, in whichever protocol or spelling."""

from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects import messages as anthropic
from midharness.trajectories.dialects import responses
from midharness.trajectories.documents import parse_document

_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
_ROLES |= dict.fromkeys(["observation", "function", "function_response", "ipython"], "tool")
_BLOCKS = ("tool_use", "tool_result", "thinking")


def as_chat(items: Any) -> Any:
    """Chat messages stay as they are. So does what is malformed, for validation to name."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return items
    if any(map(_is_responses_item, items)):
        output = [inner for item in items for inner in _items_of(item)]
        return responses.chat_messages({"input": output})
    messages = list(map(_respelled, items))
    if any(map(_has_blocks, messages)) and not any(m.get("tool_calls") for m in messages):
        return anthropic.chat_messages({"messages": messages})
    return messages


def from_json_text(value: Any) -> Any:
    """Tables often hold a list or an object as text."""
    is_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return parse_document(value.encode()).value if is_json else value


def _is_responses_item(item: dict[str, Any]) -> bool:
    is_call = str(item.get("type")).endswith(("_call", "_call_output"))
    return "role" not in item and (is_call or isinstance(item.get("output"), list))


def _items_of(item: dict[str, Any]) -> Any:
    """mini-swe-agent keeps each response whole."""
    is_response = "type" not in item and isinstance(item.get("output"), list)
    return item["output"] if is_response else [item]


def _has_blocks(message: Message) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(
        isinstance(block, dict) and block.get("type") in _BLOCKS for block in content
    )


def _respelled(item: dict[str, Any]) -> Message:
    message = dict(item)
    if isinstance(role := item.get("role", item.get("from")), str):
        role = role.strip().lower()
        message["role"] = _ROLES.get(role, role)
    if "content" not in item:
        message["content"] = item.get("value") or item.get("text") or item.get("system_prompt")
    if role == "function_call":
        message |= {"role": "assistant", "content": f"<tool_call>{message['content']}</tool_call>"}
    match item:
        case {"tool_calls": str(text)}:
            message["tool_calls"] = from_json_text(text) if text.startswith("[") else None
        case {"function_call": dict(function)} if not item.get("tool_calls"):
            message["tool_calls"] = [{"function": function}]
        case {"tool_call_ids": [call_id]}:
            message["tool_call_id"] = call_id
    return message
