"""OpenAI's Responses protocol, in which a reply is several items."""

import json
from collections.abc import Iterator
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import (
    Tool,
    calls,
    function_tool,
    objects,
    one_reply,
    returns,
    says,
    takes,
    text_of,
    thinks,
    whole_replies,
)

_TEXT = {"type": "string"}
# The client runs these, but they come without a name or a schema.
_BUILT_IN = {
    "local_shell": function_tool("shell", "", takes(command={"type": "array", "items": _TEXT})),
    "shell": function_tool("shell", "", takes(command=_TEXT)),
    "apply_patch": function_tool("apply_patch", "", takes(type=_TEXT, path=_TEXT)),
    "tool_search": function_tool("tool_search", "", None),
}


def chat_messages(request: dict[str, Any]) -> list[Message]:
    """From a request's `instructions` and `input`."""
    items = request.get("input")
    items = [says("user", items)] if isinstance(items, str) else objects(items, "input")
    system = [says("system", request["instructions"])] if request.get("instructions") else []
    return [*system, *whole_replies(piece for item in items for piece in pieces_of(item))]


def chat_reply(output: Any) -> Message:
    return one_reply(piece for item in objects(output, "output") for piece in pieces_of(item))


def chat_tools(tools: Any, namespace: Any = None) -> list[Tool]:
    """Those that the client runs. A free-form tool takes its text as `input`."""
    found = []
    for tool in objects(tools, "tools"):
        match tool:
            case {"type": "namespace", "name": name}:
                found += chat_tools(tool.get("tools"), name)
            case {"type": "function" | "custom" as kind, "name": name}:
                schema = tool.get("parameters") if kind == "function" else takes(input=_TEXT)
                found.append(function_tool(_name(namespace, name), tool.get("description"), schema))
            case {"type": str(kind)} if kind in _BUILT_IN:
                found.append(_BUILT_IN[kind])
    return found


def pieces_of(item: dict[str, Any]) -> Iterator[Message]:
    """Nothing for an item that only the server acts on, such as a web search."""
    call_id = item.get("call_id") or item.get("id")
    name = _name(item.get("namespace"), item.get("name"))
    match item:
        case {"role": str(role)}:
            yield says(role, item.get("content"))
        case {"type": "reasoning"}:
            yield thinks(item.get("content") or item.get("summary"))
        case {"type": "function_call"}:
            yield calls(call_id, name, item.get("arguments", ""))
        case {"type": "custom_tool_call"}:
            yield calls(call_id, name, {"input": item.get("input")})
        case {"type": "local_shell_call", "action": dict(action)}:
            wanted = {"command": action.get("command"), "workdir": action.get("working_directory")}
            wanted["env"] = action.get("env")
            yield calls(call_id, "shell", {key: value for key, value in wanted.items() if value})
        case {"type": "shell_call", "action": {"commands": list(commands)}}:
            yield calls(call_id, "shell", {"command": "\n".join(map(str, commands))})
        case {"type": "apply_patch_call"}:
            yield calls(call_id, "apply_patch", item.get("operation"))
        case {"type": "tool_search_call"}:
            yield calls(call_id, "tool_search", item.get("arguments"))
        case {"type": "tool_search_output"}:
            names = [tool["function"]["name"] for tool in chat_tools(item.get("tools"))]
            yield returns(call_id, json.dumps(names))
        case {"type": "shell_call_output", "output": list(results)}:
            yield returns(call_id, "\n".join(map(_shell_result, objects(results, "output"))))
        case {"type": str(kind)} if kind.endswith("_call_output"):
            yield returns(call_id, _output(item.get("output")))


def _name(namespace: Any, name: Any) -> Any:
    return name if namespace in (None, "", "functions") else f"{namespace}__{name}"


def _shell_result(result: dict[str, Any]) -> str:
    output = text_of(result.get("stdout")) + text_of(result.get("stderr"))
    match result:
        case {"outcome": {"exit_code": code}}:
            return f"{output.rstrip()}\n\n(exit_code={code})".lstrip("\n")
        case {"outcome": {"type": ending}}:
            return f"{output.rstrip()}\n\n({ending})".lstrip("\n")
    return output


def _output(output: Any) -> Any:
    """Early Codex logs wrap the text in an object."""
    return output.get("content", [output]) if isinstance(output, dict) else output
