"""One call of a tool: whether the harness would take it, and which of its arguments matter."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self

from midharness.llm.model import Message
from midharness.trajectories.action_text import (
    WAITING,
    call_text,
    final_answer_text,
    imitates_a_label,
)
from midharness.trajectories.run_on import split_leak

Schema = Mapping[str, Any]

SHELL_TOOLS = frozenset(
    {"bash", "bash_command", "bash_run", "execute_bash", "exec_command", "run_shell_command"}
    | {"terminal", "shell", "shell_command", "local_shell", "container.exec", "execute_command"}
    | {"run_command", "run_terminal_cmd", "run_in_terminal"}
)
_WAIT_WHEN_EMPTY = ("terminal", "execute_bash")
_ANSWER_ARGUMENT = {"finish": "message", "attempt_completion": "result", "final_answer": "answer"}

_RATIONALE = {"justification", "thought", "security_risk", "explanation", "rationale", "reasoning"}
# These only describe a call that says elsewhere what to do. In a ticket they would be its content.
_CAPTIONS = {"description", "summary", "reason"}
_WORK = {"command", "cmd", "code", "script", "prompt", "pattern", "url", "patch", "input"}
# How long to wait for a command, and how much of its output to show.
_PATIENCE = {"timeout", "timeout_ms", "yield_time_ms", "duration", "max_output_tokens"}
_SHELL_DEFAULTS = {"login": "true", "sandbox_permissions": "use_default", "chars": ""}
_JSON_TYPES = {"string": str, "array": list, "object": dict}

# Trajectories rarely record their tools. This is the schema that Vanillux2 sends.
BASH_TOOL = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Execute a bash command. Each command runs in a new subshell.",
        "parameters": {
            "type": "object",
            "properties": {
                "command": {"type": "string", "description": "The bash command to execute."}
            },
            "required": ["command"],
        },
    },
}


@dataclass(frozen=True)
class ToolUse:
    tool: str
    arguments: dict[str, Any]
    is_readable: bool = True
    """False if the arguments were no JSON object."""

    @classmethod
    def of(cls, call: Any) -> Self:
        match call:
            case {"custom": {"name": str(tool), "input": str(text)}}:
                return cls(tool, {"input": text})
            case {"function": {"name": str(tool)} as function}:
                arguments = function.get("arguments") or {}
                if isinstance(arguments, str):
                    with suppress(ValueError, RecursionError):
                        arguments = json.loads(arguments, strict=False)
                if isinstance(arguments, dict):
                    return cls(tool, arguments)
                return cls(tool, {"arguments": function["arguments"]}, is_readable=False)
        return cls("", {}, is_readable=False)

    @property
    def is_shell(self) -> bool:
        return self.tool.lower() in SHELL_TOOLS

    @property
    def command(self) -> str | None:
        """None unless it is a shell call with one command."""
        match self.arguments if self.is_shell else None:
            case {"command": one, "cmd": str(other)} if one not in (None, other):
                return None  # Harnesses differ in which of them they run.
            case {"command": str(command)} | {"cmd": str(command)}:
                return command
            case {"command": [_, *_] as argv} if all(isinstance(word, str) for word in argv):
                is_script = len(argv) == 3 and argv[1] in ("-c", "-lc")
                is_bash = PurePosixPath(argv[0]).name in ("bash", "sh", "zsh")
                return str(argv[2]) if is_script and is_bash else shlex.join(argv)
        return None

    def fits(self, schema: Schema) -> bool:
        properties, required = _properties(schema), schema.get("required")
        if self.is_shell and self.command is None and not self.arguments.keys() <= set(properties):
            return False
        return self.is_readable and all(
            _is_of_type(self.arguments.get(str(name)), properties.get(str(name)))
            for name in (required if isinstance(required, list) else ())
        )

    def text(self, *, alone: bool = True) -> str:
        """'' for a shell call that runs nothing. Unless `alone`, it is always shown as a call."""
        tool, command, options = self.tool.lower(), self.command, self._options()
        answer = self.arguments.get(_ANSWER_ARGUMENT[tool]) if tool in _ANSWER_ARGUMENT else None
        if alone and isinstance(answer, str) and "command" not in options:
            return final_answer_text(answer)
        if command is None:
            runs_nothing = self.is_shell and not (self.is_readable and options)
            is_broken = self.is_shell and self.arguments.keys() & {"command", "cmd"}
            return "" if runs_nothing or is_broken else call_text(self.tool, options)
        if not command.strip():
            if tool in _WAIT_WHEN_EMPTY and options.keys() <= {"is_input"}:
                return WAITING
            return call_text(self.tool, options) if options else ""
        if alone and not options and not imitates_a_label(command):
            return command
        return call_text(self.tool, {**options, "command": split_leak(command)[0].strip()})

    def _options(self) -> dict[str, Any]:
        """The arguments that change its effect, but for a shell's command."""
        dropped = set(_RATIONALE)
        if self.is_shell or does_work(self.arguments) or self.arguments.keys() & _RATIONALE:
            dropped |= _CAPTIONS
        if not self.is_shell and self.tool != "write_stdin":
            return {key: value for key, value in self.arguments.items() if key not in dropped}
        dropped |= {"command", "cmd", "prefix_rule", *_PATIENCE}
        return {
            key: True if value == "true" else value
            for key, value in self.arguments.items()
            if key not in dropped and not _is_default(key, value)
        }


def does_work(argument_names: Iterable[str]) -> bool:
    return any(name in _WORK or "path" in name.lower() for name in argument_names)


def uses_in(message: Message) -> list[ToolUse]:
    calls = message.get("tool_calls")
    return [ToolUse.of(call) for call in calls] if isinstance(calls, list) else []


def offered(tools: Any) -> dict[str, Schema]:
    """Each tool's parameters, by its name."""
    return dict(_schemas(tools))


def is_for_work(tools: Mapping[str, Schema]) -> bool:
    """A lone tool that runs nothing and touches no file is there to give an answer its form."""
    return len(tools) > 1 or any(
        name.lower() in SHELL_TOOLS or does_work(_properties(schema))
        for name, schema in tools.items()
    )


def tools_seen_in(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """For a file that does not record its tools: those that were called, as they were called."""
    calls: dict[str, list[dict[str, Any]]] = {}
    for use in (use for message in messages for use in uses_in(message) if use.is_readable):
        calls.setdefault(use.tool, []).append(use.arguments)
    tools = [BASH_TOOL if name == "bash" else _tool(name, seen) for name, seen in calls.items()]
    return tools or [BASH_TOOL]


def _tool(name: str, calls: list[dict[str, Any]]) -> dict[str, Any]:
    kinds = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    properties = {
        key: {"type": kinds.get(type(value), "string")}
        for arguments in calls
        for key, value in arguments.items()
    }
    required = [key for key in ("command", "cmd") if all(key in call for call in calls)]
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _schemas(tools: Any) -> Iterator[tuple[str, Schema]]:
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"function": {"name": str(name), "parameters": dict(schema)}}:
                yield name, schema
            case (
                {"function": {"name": str(name)}}
                | {"custom": {"name": str(name)}}
                | {"name": str(name)}
            ):
                yield name, {}


def _properties(schema: Schema) -> Mapping[str, Any]:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _is_of_type(value: Any, schema: Any) -> bool:
    """Harnesses convert numbers and truth values, so only text, lists and objects are checked."""
    match schema:
        case {"enum": list(allowed)} if isinstance(value, str):
            return value in allowed
        case {"type": str(kind)}:
            return value is not None and isinstance(value, _JSON_TYPES.get(kind, object))
        case {"type": list(kinds)} if "null" in kinds:
            return True
    return value is not None


def _is_default(key: str, value: Any) -> bool:
    return value in (None, "") or str(value).lower() == _SHELL_DEFAULTS.get(key, "false")
