"""The events of OpenHands 0.x: actions, and observations that name their cause."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import Tool, calls, objects, one_reply, returns, says
from midharness.trajectories.documents import peek
from midharness.trajectories.formats.openhands import numbered_files, observed
from midharness.trajectories.formats.sessions import read_session_messages
from midharness.trajectories.records import Recording

_EVENT_FILE = re.compile(r"(\d+)\.json")
_TOOLS = {"run": "execute_bash", "run_ipython": "execute_ipython_cell"}
_BY_THE_HARNESS = ("recall", "change_agent_state", "null", "condensation", "initialize")
_BOOKKEEPING = {"thought", "confirmation_state", "is_confirmed", "impl_source", "keep_prompt"}


def is_event(value: Any) -> bool:
    match value:
        case {"action": str(), "args": dict()} | {"observation": str(), "extras": dict()}:
            return "source" in value or "message" in value
    return False


def event_files(folder: Path) -> list[Path] | None:
    if folder.name == "event_cache" and folder.with_name("events").is_dir():
        return []  # The same events again, in pages.
    files = numbered_files(folder, _EVENT_FILE)
    return files if any(is_event(peek(path)) for path in files[:2]) else None


def read_events(events: Iterable[dict[str, Any]]) -> Iterator[Recording]:
    events = list(events)
    tools: list[Tool] = []
    chat: list[Message] = []
    unanswered: dict[str, Any] = {}
    reply: Any = None
    for number, event in enumerate(events):
        match event:
            case {"action": "system", "args": dict(args)}:
                tools = objects(args.get("tools"), "tools")
                chat.append(says("system", args.get("content")))
            case {"action": "message", "args": dict(args)}:
                role = "assistant" if event.get("source") == "agent" else "user"
                chat.append(says(role, args.get("content")))
            case {"action": str(kind), "args": dict(args)} if _is_the_agents(event):
                call_id, response = _recorded_call(event)
                if response is None:
                    call_id = f"call_{number}"
                    chat.append(_rebuilt_reply(call_id, kind, args))
                elif response != reply or call_id in _first_call_id(response):
                    chat.append(response | {"role": "assistant"})
                reply = response
                unanswered[str(event.get("id"))] = call_id
            case {"observation": str(kind)} if kind not in ("null", "agent_state_changed"):
                # Early versions give no cause, and answer each action at once.
                cause = str(event.get("cause", next(reversed(unanswered), None)))
                if cause in unanswered:
                    output = observed(event.get("content"), event.get("extras"))
                    chat.append(returns(unanswered.pop(cause), output))
    compactions = sum(event.get("action") == "condensation" for event in events)
    started = next((event["timestamp"] for event in events if "timestamp" in event), None)
    yield read_session_messages(chat, "openhands-0", started, tools, compactions=compactions)


def _is_the_agents(event: dict[str, Any]) -> bool:
    return event.get("source", "agent") == "agent" and event["action"] not in _BY_THE_HARNESS


def _recorded_call(event: dict[str, Any]) -> tuple[Any, Message | None]:
    """Each of a reply's actions holds the whole reply."""
    match event.get("tool_call_metadata"):
        case {"tool_call_id": call_id, "model_response": {"choices": [{"message": dict(reply)}]}}:
            if reply.get("tool_calls"):
                return call_id, reply
    return None, None


def _first_call_id(reply: Message) -> list[Any]:
    return [call.get("id") for call in objects(reply["tool_calls"], "tool_calls")[:1]]


def _rebuilt_reply(call_id: str, kind: str, args: dict[str, Any]) -> Message:
    given = {key: value for key, value in args.items() if value and key not in _BOOKKEEPING}
    if kind == "run":
        given["command"] = args.get("command")
    call = calls(call_id, _TOOLS.get(kind, kind), given)
    return one_reply([says("assistant", args.get("thought")), call])
