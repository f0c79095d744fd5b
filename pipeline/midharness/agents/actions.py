"""How a generator's reply becomes a command, with its reasoning left behind."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from midharness.core.records import encodable
from midharness.llm.model import Message

ActionFormat = Literal["tool_call", "tool_calls", "terminus", "fenced", "line"]
"""`tool_call` runs a reply's first call alone, as Vanillux2 does. `tool_calls` runs them all."""

SHELL_TOOLS = frozenset(
    {"bash", "bash_command", "bash_run", "execute_bash", "exec_command", "run_shell_command"}
)
# Terminus can act without typing anything. These read as comments beside real commands.
TASK_COMPLETE = "# mark the task as complete"
WAIT = "# wait for more output"
ENTER = "# press Enter"

_OPEN, _CLOSE = "<think>", "</think>"
_CLOSING_LINE = re.compile(rf"^{_CLOSE}[ \t\r]*$", re.MULTILINE)
_FENCES = [
    # An open fence takes the rest of the text, or each one would search it to the end again.
    re.compile(rf"```{language}[ \t\r]*\n(.*?)(?:(\n```)|\Z)", re.DOTALL)
    for language in ("mswea_bash_command", "bash")
]
_OBJECT_START = re.compile(r'\{\s*"')
# Each false start can cost a pass over the whole reply.
_MAX_FALSE_STARTS = 100


def parse_action(message: Message, action_format: ActionFormat) -> str | None:
    """What the reply would run, several commands on lines of their own. None if it is invalid."""
    commands = [split_leak(raw)[0].strip() for raw in commands_in(message, action_format).values()]
    return encodable("\n".join(commands)) if commands and all(commands) else None


def commands_in(message: Message, action_format: ActionFormat) -> dict[int, str]:
    """The commands as written, by their place in the reply. A malformed shell call gives ''."""
    if action_format in ("tool_call", "tool_calls"):
        calls = (message.get("tool_calls") or [])[: 1 if action_format == "tool_call" else None]
        functions = [call.get("function") or {} for call in calls]
        return {
            place: _command_argument(function.get("arguments"))
            for place, function in enumerate(functions)
            if str(function.get("name")).lower() in SHELL_TOOLS
        }
    content = message.get("content")
    if not isinstance(content, str):
        return {}
    if action_format == "line":
        line = content.partition("\n")[0]
        return {} if line.lstrip().startswith(_OPEN) else {0: line}
    find = _keystrokes if action_format == "terminus" else _fenced
    return dict(enumerate(_outside_reasoning(find, content)))


def split_leak(command: str) -> tuple[str, str]:
    """The command, and the reasoning that ran on inside it.

    A model that forgets to close its call writes `</think>` on a line and goes on in prose. A
    command that only quotes the tag has it within a line, or opens it first.
    """
    tag = _CLOSING_LINE.search(command) if _CLOSE in command else None
    if tag is None or _OPEN in command[: tag.start()]:
        return command, ""
    return command[: tag.start()].rstrip(), command[tag.start() :]


def _command_argument(arguments: Any) -> str:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
    match arguments:
        case {"command": str(command)} | {"cmd": str(command)}:
            return command
    return ""


def _outside_reasoning(find: Callable[[str], list[str]], content: str) -> list[str]:
    """Reasoning often drafts commands. Its opening tag may be in the prompt, not the reply."""
    _, closed, answer = content.partition(_CLOSE)
    if not closed:
        return [] if content.lstrip().startswith(_OPEN) else find(content)
    if commands := find(answer):
        return commands
    # The tag may close nothing, and belong to a command that quotes it.
    commands = find(content)
    return commands if _CLOSE in "".join(commands) else []


def _fenced(text: str) -> list[str]:
    found = ([block for block, closed in fence.findall(text) if closed] for fence in _FENCES)
    blocks = next(filter(None, found), [])
    return blocks if len(blocks) == 1 else []


def _keystrokes(text: str) -> list[str]:
    match _object_with_commands(text):
        case {"analysis": _, "plan": _, "commands": list(commands)} as reply:
            typed = [
                item.get("keystrokes") if isinstance(item, dict) else None for item in commands
            ]
            if not all(isinstance(keys, str) for keys in typed):
                return []
            spelled = [str(keys).strip() or (ENTER if keys else WAIT) for keys in typed]
            if str(reply.get("task_complete")).lower() == "true":
                return [*spelled, TASK_COMPLETE]
            return spelled or [WAIT]
    return []


def _object_with_commands(text: str) -> Any:
    """Terminus tolerates text around its JSON."""
    decoder, position, false_starts = json.JSONDecoder(strict=False), 0, 0
    while false_starts < _MAX_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        with suppress(ValueError, RecursionError):
            value, position = decoder.raw_decode(text, start.start())
            if "commands" in value:
                return value
            if '"commands"' not in text[start.start() : position]:
                continue
        position, false_starts = start.start() + 1, false_starts + 1
    return None
