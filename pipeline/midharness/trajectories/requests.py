"""A live Chat Completions request: whether it asks for an action, and from what state."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from midharness.core.records import State
from midharness.llm.model import Message
from midharness.trajectories.actions import SHELL_TOOLS, ActionFormat, parse_action
from midharness.trajectories.conversation import (
    ChatMessage,
    action_format_of,
    first_prompt,
    read_conversation,
)
from midharness.trajectories.formats.message_lists import CHAT, is_vanillux
from midharness.trajectories.leaks import without_leak

_ASKS_FOR_A_FENCE = re.compile(r"```(?:bash|mswea_bash_command)|bash (?:code )?block", re.I)
# Terminus-2 asks for these in the middle of a run, when its context is full.
_HANDOVER = (
    "You are picking up work from a previous AI agent",
    "You are about to hand off your work",
    "The next agent has a few questions for you",
)


@dataclass(frozen=True)
class ActionRequest:
    chat: list[ChatMessage]
    action_format: ActionFormat
    tool_names: frozenset[str]

    def state(self) -> State:
        """The same as importing these messages gives."""
        run = read_conversation(self.chat, source="request", action_format=self.action_format).run
        return reduce(State.after, map(without_leak, run.steps), State.start(run.task_id, run.task))

    def candidate(self, reply: Message) -> str | None:
        """None unless the harness could run the reply, and all that it would run is a command."""
        if not all(name in self.tool_names and _is_shell(name) for name in self._called(reply)):
            return None
        return parse_action(reply, self.action_format)

    def uses_another_tool(self, reply: Message) -> bool:
        return any(name in self.tool_names and not _is_shell(name) for name in self._called(reply))

    def _called(self, reply: Message) -> list[str]:
        names = _names(reply.get("tool_calls"))
        return names[:1] if self.action_format == "tool_call" else names


def read_request(
    messages: Any, tools: Any = None, action_format: ActionFormat | None = None
) -> ActionRequest | None:
    """None if it asks for no action. Without `action_format`, the request has to show it."""
    try:
        chat = CHAT.validate_python(messages)
        first_prompt(chat)
    except ValueError:
        return None
    if chat[-1].role == "assistant" or chat[-1].content.lstrip().startswith(_HANDOVER):
        return None
    names = _names(tools)
    action_format = action_format or _format_asked_for(chat, names)
    return ActionRequest(chat, action_format, frozenset(names)) if action_format else None


def _format_asked_for(chat: list[ChatMessage], tool_names: Sequence[str]) -> ActionFormat | None:
    if any(map(_is_shell, tool_names)):
        return "tool_call" if is_vanillux(chat) else "tool_calls"
    if tool_names:
        return None
    if action_format_of(chat) == "terminus":
        return "terminus"
    # A later message that holds a code block is as likely a chat about one.
    return "fenced" if any(_ASKS_FOR_A_FENCE.search(m.content) for m in chat[:2]) else None


def _is_shell(name: str) -> bool:
    return name.lower() in SHELL_TOOLS


def _names(tools_or_calls: Any) -> list[str]:
    names = []
    for item in tools_or_calls if isinstance(tools_or_calls, list) else ():
        match item:
            case {"function": {"name": str(name)}}:
                names.append(name)
            case _:
                names.append("")
    return names
