"""pi's sessions: a line a message, with the id of the one that it follows."""

from collections.abc import Iterable, Iterator
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import calls, objects, returns, says, thinks
from midharness.trajectories.formats.sessions import LogLine, parent_id, read_branches
from midharness.trajectories.records import Recording


def is_entry(line: Any) -> bool:
    match line:
        case {"type": "session", "id": _, "cwd": _} | {"type": "message", "message": {"role": _}}:
            return True
    return False


def read_session(lines: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    entries = (
        LogLine(
            id=str(line.get("id", f"{line.get('timestamp')} {number}")),
            parent=parent_id(line, "parentId"),
            pieces=list(_pieces(line.get("message"))) if line.get("type") == "message" else [],
            is_compaction=line.get("type") == "compaction",
        )
        for number, line in enumerate(lines)
    )
    return read_branches(entries, "pi")


def _pieces(message: Any) -> Iterator[Message]:
    match message:
        case {"role": "user", "content": content}:
            yield says("user", content)
        case {"role": "toolResult"}:
            yield returns(message.get("toolCallId"), message.get("content"))
        case {"role": "assistant", "stopReason": "aborted" | "error"}:
            pass  # It was cut short, so pi neither ran it nor sent it again.
        case {"role": "assistant", "content": str(text)}:
            yield says("assistant", text)
        case {"role": "assistant", "content": content}:
            for block in objects(content, "content"):
                match block.get("type"):
                    case "text":
                        yield says("assistant", block.get("text"))
                    case "thinking":
                        yield thinks(block.get("thinking"))
                    case "toolCall":
                        yield calls(block.get("id"), block.get("name"), block.get("arguments", {}))
