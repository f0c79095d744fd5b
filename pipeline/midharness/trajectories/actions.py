"""How a generator's reply becomes an action, with its reasoning left behind."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from midharness.core.records import encodable
from midharness.llm.model import Message
from midharness.trajectories import text_commands
from midharness.trajectories.action_text import (
    call_text,
    final_answer_text,
    imitates_a_label,
    is_labelled,
    is_worded_answer,
)
from midharness.trajectories.run_on import CLOSE, OPEN, split_leak
from midharness.trajectories.text_commands import outside_reasoning
from midharness.trajectories.tool_calls import Schema, ToolUse, uses_in

ActionFormat = Literal["tool_call", "tool_calls", "terminus", "fenced", "xml", "line"]
"""`tool_call` runs a reply's first call alone, as Vanillux2 does. `tool_calls` runs them all."""

_FINDERS: dict[ActionFormat, Callable[[str], list[str]]] = {
    "terminus": text_commands.keystrokes,
    "fenced": text_commands.fenced,
    "xml": text_commands.tagged,
}
# What is left in a reply's text when the server could not parse its call.
_UNPARSED_CALL = re.compile(
    r"^\s?(?:<tool_call>|<function=|<function_calls>|<invoke |\[TOOL_CALLS\]|<\|tool_call)"
    r'|</(?:tool_call|function)>\Z|\A\{\s*"name":\s*"[^"]*",\s*"(?:arguments|parameters)"',
    re.MULTILINE,
)


@dataclass(frozen=True)
class ReplyRules:
    """What a harness accepts."""

    action_format: ActionFormat
    tools: Mapping[str, Schema] | None = None
    """None if they are not known."""
    ends_with_text: bool = False
    """Whether a reply without a call is a final answer, and not a format error."""
    fence_language: str | None = None

    def action(self, reply: Message) -> str | None:
        """All that a new reply would do.

        None if it is invalid. So is a reply that cannot be shown whole without its reasoning.
        """
        if not self.action_format.startswith("tool_call"):
            return self._written_action(reply.get("content"))
        uses = _running(reply, self.action_format)
        if not uses:
            return final_answer(reply) if self.ends_with_text else None
        return _calls_text(uses) if all(map(self._accepts, uses)) else None

    def _accepts(self, use: ToolUse) -> bool:
        schema = {} if self.tools is None else self.tools.get(use.tool)
        if schema is None or not use.fits(schema) or split_leak(use.command or "")[1]:
            return False
        return self.action_format == "tool_calls" or not is_labelled(use.text())

    def _written_action(self, content: object) -> str | None:
        if not isinstance(content, str):
            return None
        commands = _written_commands(content, self.action_format)
        if any(split_leak(command)[1] or imitates_a_label(command) for command in commands):
            return None
        if commands and self.action_format != "line":
            commands = outside_reasoning(self._as_it_would_run, content)
            # A harness reads the whole reply, and may take a draft in the reasoning for the answer.
            if self._as_it_would_run(content) not in ([], commands):
                return None
        return _joined(commands)

    def _as_it_would_run(self, text: str) -> list[str]:
        if self.action_format == "terminus":
            return text_commands.typed_lines(text)
        if self.action_format == "fenced":
            return text_commands.fenced(text, self.fence_language)
        return text_commands.tagged(text)


@dataclass
class CandidateReader:
    """Reads the samples of one state, in their order."""

    rules: ReplyRules
    first_answer: str | None = None
    """No two final answers are worded alike, so this one stands for all that say anything."""

    def candidate(self, reply: Message) -> str | None:
        """None unless the harness would accept the reply."""
        action = self.rules.action(reply)
        if action and is_worded_answer(action):
            self.first_answer = action = self.first_answer or action
        return action


def parse_action(message: Message, action_format: ActionFormat) -> str | None:
    """Where nothing but the format is known of the harness."""
    return ReplyRules(action_format).action(message)


def recorded_action(message: Message, action_format: ActionFormat) -> str | None:
    """The action of a reply that has already run, cut where reasoning ran on into it."""
    if action_format == "tool_calls":
        uses = uses_in(message)
        return _calls_text(uses) if all(use.is_readable for use in uses) else None
    return _joined(list(actions_in(message, action_format).values()))


def actions_in(message: Message, action_format: ActionFormat) -> dict[int, str]:
    """Each call or command by its place in the reply. A malformed shell call gives ''."""
    if action_format.startswith("tool_call"):
        uses = enumerate(_running(message, action_format))
        return {n: use.text() for n, use in uses if use.is_shell or action_format == "tool_calls"}
    content = message.get("content")
    commands = _written_commands(content, action_format) if isinstance(content, str) else []
    return {
        place: call_text("bash", {"command": command}) if imitates_a_label(command) else command
        for place, command in enumerate(commands)
    }


def final_answer(reply: Message) -> str | None:
    content = reply.get("content")
    if not isinstance(content, str):
        return None
    answer = content.split(CLOSE, 1)[-1].strip()
    if not answer or answer.startswith(OPEN) or _UNPARSED_CALL.search(answer):
        return None
    return str(encodable(final_answer_text(answer)))


def _running(message: Message, action_format: ActionFormat) -> list[ToolUse]:
    uses = uses_in(message)
    if action_format == "tool_calls":
        return uses
    # Vanillux2 reads the command of the first call, and nothing else.
    return [
        replace(use, arguments={k: v for k, v in use.arguments.items() if _is_command(k, v)})
        for use in uses[:1]
    ]


def _is_command(key: str, value: object) -> bool:
    return key in ("command", "cmd") and isinstance(value, str)


def _calls_text(uses: list[ToolUse]) -> str | None:
    texts = [use.text() for use in uses]
    if len(uses) > 1 and any(map(is_labelled, texts)):
        texts = [use.text(alone=False) for use in uses]
    return _joined(texts)


def _joined(actions: list[str]) -> str | None:
    actions = [text if is_labelled(text) else split_leak(text)[0].strip() for text in actions]
    return encodable("\n".join(actions)) if actions and all(actions) else None


def _written_commands(content: str, action_format: ActionFormat) -> list[str]:
    if action_format == "line":
        return text_commands.first_line(content)
    return outside_reasoning(_FINDERS[action_format], content)
