"""Qwen Code's chats: a line a message, in Gemini's parts."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import calls, objects, returns, says, thinks
from midharness.trajectories.formats.sessions import LogLine, parent_id, read_branches
from midharness.trajectories.records import Recording


def is_entry(line: Any) -> bool:
    match line:
        case {"type": "user" | "assistant" | "tool_result", "message": {"parts": _}}:
            return True
    return False


def read_session(lines: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    entries = (
        LogLine(
            id=str(line.get("uuid", f"{line.get('sessionId')} {number}")),
            parent=parent_id(line, "parentUuid"),
            pieces=list(_pieces(line)) if is_entry(line) else [],
            agent=str(line.get("agentId", "subagent")) if line.get("isSidechain") else "",
            is_compaction=line.get("subtype") == "chat_compression",
        )
        for number, line in enumerate(lines)
    )
    return read_branches(entries, "qwen-code")


def _pieces(line: dict[str, Any]) -> Iterator[Message]:
    said = []
    for part in objects(line["message"]["parts"], "parts"):
        match part:
            case {"functionCall": dict(call)}:
                yield calls(call.get("id"), call.get("name"), call.get("args", {}))
            case {"functionResponse": dict(result)}:
                yield returns(result.get("id"), _output(result.get("response")))
            case {"thought": True}:
                yield thinks(part.get("text"))
            case {"text": _}:
                said.append(part)
    if said and line["type"] != "tool_result":
        yield says(line["type"], said)


def _output(response: Any) -> str:
    match response:
        case {"output": str(text)} | {"error": str(text)}:
            return text
    return json.dumps(response, ensure_ascii=False)
