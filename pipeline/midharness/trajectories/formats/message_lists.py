"""Bare lists of chat messages: Vanillux2's, Terminus-2's and mini-swe-agent's older ones."""

from typing import Any

from pydantic import TypeAdapter

from midharness.trajectories.conversation import (
    ChatMessage,
    action_format_of,
    first_prompt,
    read_conversation,
)
from midharness.trajectories.instructions import VANILLUX_OPENING
from midharness.trajectories.records import Recording

CHAT = TypeAdapter(list[ChatMessage])
_SOURCES = {"tool_calls": "messages", "terminus": "terminus-2", "fenced": "mini-swe-agent-list"}


def read_message_list(value: Any) -> Recording:
    chat = CHAT.validate_python(value)
    action_format = action_format_of(chat)
    if is_vanillux(chat):
        return read_conversation(chat, source="vanillux2", action_format="tool_call")
    return read_conversation(chat, source=_SOURCES[action_format], action_format=action_format)


def is_vanillux(chat: list[ChatMessage]) -> bool:
    return first_prompt(chat).startswith(VANILLUX_OPENING) and not _has_fenced_commands(chat)


def _has_fenced_commands(chat: list[ChatMessage]) -> bool:
    return any(m.role == "user" and m.content.startswith("<returncode>") for m in chat)
