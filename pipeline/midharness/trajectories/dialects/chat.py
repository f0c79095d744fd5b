"""Building Chat Completions messages out of the pieces that other protocols and logs keep apart."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any

from midharness.llm.model import Message

Tool = dict[str, Any]


def objects(value: Any, name: str) -> list[dict[str, Any]]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{name}: must be a list of objects")
    return value


def text_of(content: Any) -> str:
    """Content may come in parts. One that is not text leaves its type's name."""
    if isinstance(content, str):
        return content
    parts = objects(content, "content")
    return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)


def as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def says(role: str, content: Any) -> Message:
    return {"role": role, "content": text_of(content)}


def thinks(text: Any) -> Message:
    return {"role": "assistant", "reasoning_content": text_of(text)}


def calls(call_id: Any, name: Any, arguments: Any) -> Message:
    function = {"name": name, "arguments": as_json(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call]}


def returns(call_id: Any, content: Any) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": text_of(content)}


def function_tool(name: Any, description: Any, parameters: Any) -> Tool:
    function = {"name": name, "description": description or "", "parameters": parameters or takes()}
    return {"type": "function", "function": function}


def takes(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def one_reply(pieces: Iterable[Message]) -> Message:
    pieces = [piece for piece in pieces if piece["role"] == "assistant"]
    content, reasoning = (
        "\n".join(filter(None, (piece.get(key) for piece in pieces)))
        for key in ("content", "reasoning_content")
    )
    called = [call for piece in pieces for call in piece.get("tool_calls", ())]
    extras = {"reasoning_content": reasoning, "tool_calls": called}
    return {"role": "assistant", "content": content} | {k: v for k, v in extras.items() if v}


def whole_replies(pieces: Iterable[Message]) -> Iterator[Message]:
    """The assistant's pieces that follow one another are one reply."""
    for role, group in groupby(pieces, lambda piece: piece["role"]):
        alike = list(group)
        yield from [one_reply(alike)] if role == "assistant" else alike


def with_one_system_prompt(messages: Sequence[Message]) -> list[Message]:
    """Chat templates such as Qwen3.5's refuse a `developer`, and a `system` that is not first."""
    opening = list(takewhile(_instructs, messages))
    rest = [{**m, "role": "user"} if _instructs(m) else m for m in messages[len(opening) :]]
    if len(opening) > 1:
        opening = [says("system", "\n\n".join(text_of(m.get("content")) for m in opening))]
    return [*({**m, "role": "system"} for m in opening), *rest]


def _instructs(message: Message) -> bool:
    return message["role"] in ("system", "developer")
