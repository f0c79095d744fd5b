"""Bare lists of messages, such as Vanillux2's, Terminus-2's and mini-swe-agent's older ones."""

from collections.abc import Sequence
from typing import Any

from midharness.trajectories.actions import ActionFormat, actions_in
from midharness.trajectories.chat_message import CHAT, ChatMessage
from midharness.trajectories.conversation import action_format_of, first_prompt, read_conversation
from midharness.trajectories.dialects.chat import Tool
from midharness.trajectories.dialects.lists import as_chat
from midharness.trajectories.dialects.written_calls import template_of, with_written_calls
from midharness.trajectories.instructions import VANILLUX_OPENING
from midharness.trajectories.records import Recording

_SOURCES = {"terminus": "terminus-2", "fenced": "mini-swe-agent-list", "xml": "mini-swe-agent-list"}


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def read_message_list(value: Any) -> Recording | None:
    return read_messages(value) if is_message_list(value) else None


def read_messages(value: list[Any], tools: Sequence[Tool] = ()) -> Recording:
    messages = as_chat(value)
    chat = CHAT.validate_python(messages)
    if is_vanillux(chat):
        return read_conversation(chat, source="vanillux2", action_format="tool_call")
    if action_format_of(chat) == "fenced":
        # A fenced command may quote a call, and a reply that makes a call may quote a fence.
        rebuilt = CHAT.validate_python(with_written_calls(messages))
        if _turns(rebuilt, "tool_calls") >= max(_turns(chat, "fenced"), 1):
            chat = rebuilt
    action_format = action_format_of(chat)
    source = _SOURCES.get(action_format, "messages")
    template = template_of(first_prompt(chat))
    return read_conversation(
        chat, source=source, action_format=action_format, tools=tools, template=template
    )


def _turns(chat: list[ChatMessage], action_format: ActionFormat) -> int:
    replies = (message.model_dump() for message in chat if message.role == "assistant")
    return sum(bool(actions_in(reply, action_format)) for reply in replies)


def is_vanillux(chat: list[ChatMessage]) -> bool:
    return first_prompt(chat).startswith(VANILLUX_OPENING) and not _has_fenced_commands(chat)


def _has_fenced_commands(chat: list[ChatMessage]) -> bool:
    return any(m.role == "user" and m.content.startswith("<returncode>") for m in chat)
