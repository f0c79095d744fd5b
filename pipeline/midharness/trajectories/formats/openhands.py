"""The events of OpenHands 1 and its SDK, which a conversation's folder keeps in a file each."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import (
    calls,
    returns,
    says,
    text_of,
    thinks,
    whole_replies,
)
from midharness.trajectories.formats.sessions import read_session_messages
from midharness.trajectories.records import Recording

_EVENT_FILE = re.compile(r"event-(\d+)-.*\.json")


def is_event(value: Any) -> bool:
    match value:
        case {"kind": "SystemPromptEvent" | "MessageEvent" | "ActionEvent", "source": _}:
            return True
    return False


def event_files(folder: Path) -> list[Path] | None:
    return numbered_files(folder, _EVENT_FILE) or None


def numbered_files(folder: Path, name: re.Pattern[str]) -> list[Path]:
    named = ((name.fullmatch(path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in named if match)]


def read_events(events: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    events = list(events)
    yield read_session_messages(
        whole_replies(piece for event in events for piece in _pieces(event)),
        "openhands",
        next((event.get("id") for event in events if is_event(event)), None),
        compactions=sum(event.get("kind") == "Condensation" for event in events),
    )


def observed(text: Any, details: Any) -> str:
    """A command's output, with the notes that the model saw around it, such as the exit code."""
    match details:
        case {"metadata": {"prefix": str(prefix), "suffix": str(suffix)}}:
            return prefix + text_of(text) + suffix
        case {"exit_code": int(code)}:
            return f"{text_of(text)}\n[Command finished with exit code {code}]"
    return text_of(text)


def _pieces(event: dict[str, Any]) -> Iterator[Message]:
    call_id = event.get("tool_call_id")
    match event:
        case {"kind": "SystemPromptEvent", "system_prompt": prompt}:
            parts = [part for part in (prompt, event.get("dynamic_context")) if part]
            yield says("system", prompt if isinstance(prompt, str) else parts)
        case {"kind": "MessageEvent", "llm_message": {"role": str(role)} as message}:
            if role == "assistant":
                yield thinks(message.get("reasoning_content"))
            yield says(role, message.get("content"))
        case {"kind": "ActionEvent"}:
            yield thinks(event.get("reasoning_content"))
            yield says("assistant", event.get("thought"))
            yield calls(call_id, event.get("tool_name"), _arguments(event))
        case {"kind": "ObservationEvent", "observation": dict(result)}:
            text = result.get("content", result.get("output"))
            text = json.dumps(result, ensure_ascii=False) if text is None else text
            yield returns(call_id, observed(text, result))
        case {"kind": "AgentErrorEvent", "error": reason} | {"rejection_reason": reason}:
            yield returns(call_id, reason)


def _arguments(event: dict[str, Any]) -> Any:
    match event:
        case {"tool_call": {"arguments": written} | {"function": {"arguments": written}}}:
            return written
        case {"action": dict(action)}:
            return {key: value for key, value in action.items() if key != "kind"}
    return {}
