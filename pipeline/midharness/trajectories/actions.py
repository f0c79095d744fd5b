"""How a generator's reply becomes a command, with its reasoning left behind."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any, Literal

from midharness.core.records import encodable
from midharness.llm.model import Message
from midharness.trajectories.run_on import CLOSE, OPEN, split_leak

ActionFormat = Literal["tool_call", "tool_calls", "terminus", "fenced", "line"]
"""`tool_call` runs a reply's first call alone, as Vanillux2 does. `tool_calls` runs them all."""

SHELL_TOOLS = frozenset(
    {"bash", "bash_command", "bash_run", "execute_bash", "exec_command", "run_shell_command"}
)
# Terminus can act without typing anything. These read as comments beside real commands.
TASK_COMPLETE = "# mark the task as complete"
WAIT = "# wait for more output"
ENTER = "# press Enter"

_FENCES = [
    # An open fence takes the rest of the text, or each one would search it to the end again.
    re.compile(rf"```{language}[ \t\r]*\n(.*?)(?:(\n```)|\Z)", re.DOTALL)
    for language in ("mswea_bash_command", "bash")
]
# tmux presses these keys, and types any other text. A lone line break also shows as a key.
_KEY_NAME = re.compile(
    r"([CMS]-)+\S+|Enter|Escape|B?Space|B?Tab|Up|Down|Left|Right|Home|End|Page(Up|Down)|F\d+|\n?"
)
_OBJECT_START = re.compile(r'\{\s*"')
# Each false start can cost a pass over the whole reply.
_MAX_FALSE_STARTS = 100


def parse_action(message: Message, action_format: ActionFormat) -> str | None:
    """All that a new reply would run, several commands on lines of their own.

    None if it is invalid. So is a reply that cannot be shown whole without its reasoning.
    """
    commands = list(commands_in(message, action_format).values())
    if any(split_leak(command)[1] for command in commands):
        return None
    if commands and action_format in ("terminus", "fenced"):
        find = _typed_lines if action_format == "terminus" else _fenced
        commands = _outside_reasoning(find, message["content"])
        # A harness reads the whole reply, and may take a draft in the reasoning for the answer.
        if find(message["content"]) not in ([], commands):
            return None
    return _joined(commands)


def recorded_action(message: Message, action_format: ActionFormat) -> str | None:
    """The action of a reply that has already run, cut where reasoning ran on into it."""
    return _joined([split_leak(raw)[0] for raw in commands_in(message, action_format).values()])


def _joined(commands: list[str]) -> str | None:
    commands = [command.strip() for command in commands]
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
        return {} if line.lstrip().startswith(OPEN) else {0: line}
    find = _keystrokes if action_format == "terminus" else _fenced
    return dict(enumerate(_outside_reasoning(find, content)))


def _command_argument(arguments: Any) -> str:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
    match arguments:
        case {"command": str(one), "cmd": str(other)} if one != other:
            return ""  # Harnesses differ in which of them they run.
        case {"command": str(command)} | {"cmd": str(command)}:
            return command
    return ""


def _outside_reasoning(find: Callable[[str], list[str]], content: str) -> list[str]:
    """Reasoning often drafts commands. Its opening tag may be in the prompt, not the reply."""
    _, closed, answer = content.partition(CLOSE)
    if not closed:
        return [] if content.lstrip().startswith(OPEN) else find(content)
    if commands := find(answer):
        return commands
    # The tag may close nothing, and belong to a command that quotes it.
    commands = find(content)
    return commands if CLOSE in "".join(commands) else []


def _fenced(text: str) -> list[str]:
    found = ([block for block, closed in fence.findall(text) if closed] for fence in _FENCES)
    blocks = next(filter(None, found), [])
    return blocks if len(blocks) == 1 else []


def _typed_lines(text: str) -> list[str]:
    return _keystrokes(text, _run_together)


def _run_together(typed: list[str]) -> Iterator[str]:
    """Text without a line break runs on into the next, and the shell sees one command."""
    line: list[str] = []
    for keys, following in zip_longest(typed, typed[1:]):
        line.append(keys)
        is_text = following is not None and not any(map(_KEY_NAME.fullmatch, (keys, following)))
        if keys.endswith("\n") or not is_text:
            yield "".join(line)
            line = []


def _keystrokes(text: str, group: Callable[[list[str]], Iterable[str]] = list) -> list[str]:
    match _object_with_commands(text):
        case {"analysis": _, "plan": _, "commands": list(commands)} as reply:
            typed = [
                item.get("keystrokes") if isinstance(item, dict) else None for item in commands
            ]
            if not all(isinstance(keys, str) for keys in typed):
                return []
            lines = group(list(map(str, typed)))
            spelled = [keys.strip() or (ENTER if keys else WAIT) for keys in lines]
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
