"""A live Chat Completions request: whether it asks for an action, and from what state."""

import re
from dataclasses import dataclass, replace
from typing import Any

from midharness.core.records import State, encodable
from midharness.trajectories.actions import ActionFormat, CandidateReader
from midharness.trajectories.chat_message import CHAT, ChatMessage
from midharness.trajectories.conversation import (
    action_format_of,
    content_task_id,
    first_prompt,
    opening_text,
    read_turns,
    rules_of,
    task_of,
)
from midharness.trajectories.formats.message_lists import is_vanillux
from midharness.trajectories.instructions import HANDOVERS, names_a_submit_command, own_words
from midharness.trajectories.leaks import without_leak
from midharness.trajectories.text_commands import MINI_TAG
from midharness.trajectories.tool_calls import SHELL_TOOLS, is_for_work, offered

_FENCE = r"```bash|bash (?:code )?block"
_MENTIONS_A_FENCE = re.compile(_FENCE, re.IGNORECASE)
_ASKS_FOR_ONE_FENCE = re.compile(
    rf"```{MINI_TAG}|\b(?:one|single|each|every|reply|respond|answer)\b[^.\n:]{{0,60}}(?:{_FENCE})",
    re.IGNORECASE,
)
# Aider's edits, calls written as text, and commands between tags. Their prompts show bash as well.
_OTHER_FORMATS = re.compile(
    r"SEARCH/REPLACE|<<<<<<< SEARCH|\*file listing\*|`diff -U0`|\*\*\* Begin Patch|<function="
    r"|</(?:execute\w*|\w*command|cmd|bash|tool_call|action)>"
)
# Claude Code's system prompt opens with it. Left in, no request would continue the one before.
_CHANGING_LINE = "x-anthropic-billing-header:"


@dataclass(frozen=True)
class NotAnAction:
    cause: str
    """One of a few fixed phrases, so that it can be counted."""


@dataclass(kw_only=True)
class ActionRequest(CandidateReader):
    chat: list[ChatMessage]

    @property
    def action_format(self) -> ActionFormat:
        return self.rules.action_format

    def state(self) -> State:
        """The same as importing these messages gives."""
        task, turns = encodable(task_of(self.chat)), read_turns(self.chat, self.rules)
        state = State.start(content_task_id(task), task)
        for step in turns.steps:
            state = state.told(*step.follow_ups).after(without_leak(step))
        return state.told(*encodable(turns.follow_ups))


def read_request(
    messages: Any,
    tools: Any = None,
    action_format: ActionFormat | None = None,
    tool_choice: Any = None,
) -> ActionRequest | NotAnAction:
    """Without `action_format`, the request has to show what its harness accepts."""
    try:
        chat = CHAT.validate_python(messages)
        first_prompt(chat)
    except ValueError:
        return NotAnAction("its messages are unreadable or state no task")
    if (first := chat[0]).role == "system" and first.content.startswith(_CHANGING_LINE):
        first.content = first.content.partition("\n")[2]
    last = next((m for m in reversed(chat) if m.role not in ("system", "developer")), chat[-1])
    if last.role == "assistant":
        return NotAnAction("it continues a reply")
    if last.role == "user" and own_words(last.content).startswith(HANDOVERS):
        return NotAnAction("it asks for a summary")
    if tool_choice == "none":
        return NotAnAction("it forbids tool calls")
    found = action_format or _format_asked_for(chat, tools, tool_choice)
    if isinstance(found, NotAnAction):
        return found
    rules = rules_of(chat, found, tools or [])
    if forced := offered([tool_choice]):
        allowed = {name: schema for name, schema in offered(tools).items() if name in forced}
        rules = replace(rules, tools=allowed)
    if forced or tool_choice == "required":
        rules = replace(rules, ends_with_text=False)
    return ActionRequest(rules, chat=chat)


def _format_asked_for(
    chat: list[ChatMessage], tools: Any, tool_choice: Any
) -> ActionFormat | NotAnAction:
    if tools:
        forces_an_answer = any(name.lower() not in SHELL_TOOLS for name in offered([tool_choice]))
        if forces_an_answer or not is_for_work(offered(tools)):
            return NotAnAction("its tools only shape an answer")
        return "tool_call" if is_vanillux(chat) else "tool_calls"
    if (shown := action_format_of(chat)) in ("terminus", "xml"):
        return shown
    opening = opening_text(chat)
    rules = "\n".join(m.content for m in chat[:2] if m.role in ("system", "developer"))
    # A task may quote anything, and a user's code block is as likely a chat about one.
    if f"```{MINI_TAG}" not in opening and _OTHER_FORMATS.search(rules or opening):
        return NotAnAction("it asks for actions in a format that is not known")
    is_agent = names_a_submit_command(opening)
    if _MENTIONS_A_FENCE.search(opening if is_agent else rules) or _ASKS_FOR_ONE_FENCE.search(
        opening
    ):
        return "fenced"
    return NotAnAction("it offers no tools and asks for no known format")
