"""Claude Code's sessions: a line for each block of a message, among much bookkeeping."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects import messages
from midharness.trajectories.dialects.chat import Tool, says
from midharness.trajectories.formats.sessions import PREVIOUS, LogLine, parent_id, read_branches
from midharness.trajectories.records import Recording

_COMMAND = ("<command-name>", "<command-message>")
_COMMAND_PARTS = re.compile(r"<command-(?:name|args)>(.*?)(?:</command-|\Z)", re.DOTALL)


def is_entry(line: Any) -> bool:
    match line:
        case {"type": "user" | "assistant", "message": {"content": _}}:
            return True
    return False


def read_session(lines: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    entries: list[LogLine] = []
    system: list[Message] = []
    tools: list[Tool] = []
    command: LogLine | None = None
    for number, line in enumerate(lines):
        match line:
            case {"type": "api-request-shape", "shape": dict(shape)} if not tools:
                system = messages.chat_messages({"system": shape.get("system")})
                tools = messages.chat_tools(shape.get("tools"))
        if "uuid" not in line and not is_entry(line):
            continue
        entry = _entry(line, number)
        text = str(entry.pieces[0].get("content") if entry.pieces else line.get("content"))
        if text.startswith("<local-command-"):
            # The command, such as /model, was for the program, and the model had nothing to do.
            entry.pieces = []
            if command and text.startswith("<local-command-std"):
                command.pieces = []
        elif line.get("type") == "user" and text.startswith(_COMMAND):
            entry.pieces = [says("user", " ".join(_COMMAND_PARTS.findall(text)).strip())]
            command = entry
        elif line.get("isMeta"):
            # After a command this is its prompt. Otherwise it is a note of the harness's.
            if command and command.pieces and entry.pieces:
                command.pieces = [says("user", f"{command.pieces[0]['content']}\n\n{text}")]
            entry.pieces = []
        elif entry.pieces and not entry.is_compaction:
            command = None
        entries.append(entry)
    return read_branches(entries, "claude-code", system, tools)


def _entry(line: dict[str, Any], number: int) -> LogLine:
    subagent = line.get("isSidechain") and (line.get("agentId") or "subagent")
    entry = LogLine(
        id=str(line.get("uuid", f"{line.get('sessionId')} {number}")),
        parent=parent_id(line, "parentUuid"),
        agent=str(subagent or line.get("parent_tool_use_id") or ""),
        is_compaction=bool(line.get("isCompactSummary")),
    )
    match line:
        case {"subtype": "compact_boundary"}:
            entry.parent = str(line.get("logicalParentUuid", PREVIOUS))
        case {"isApiErrorMessage": True} | {"message": {"model": "<synthetic>"}}:
            pass
        case {"type": "user" | "assistant" as role, "message": dict(message)}:
            entry.pieces = list(messages.pieces_of(message | {"role": role}))
            entry.reply_id = str(message["id"]) if role != "user" and message.get("id") else None
        case {"attachment": {"type": "queued_command", "prompt": prompt}}:
            entry.pieces = [says("user", prompt)]
    return entry
