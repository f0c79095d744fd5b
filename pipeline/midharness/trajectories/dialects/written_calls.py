"""Calls that stand in a reply's text, in forms that are no action format of ours."""

import re
from contextlib import suppress
from typing import Any

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import calls, one_reply, returns, says, text_of
from midharness.trajectories.dialects.lists import from_json_text
from midharness.trajectories.run_on import CLOSE

_ProseAndCalls = tuple[str, list[tuple[str, Any]]]
"""A reply's prose, and the name and arguments of each call."""

# An open tag takes the rest of the text, or each one would search it to the end again.
_JSON_CALL = re.compile(r"<tool_call>\s*(\{.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CODE_ACT = re.compile(r"<(execute_(?:bash|ipython|browse))>(.*?)(?:</\1>|\Z)", re.DOTALL)
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)(?:</function>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([\w.-]+)>(.*?)(?:</parameter>|\Z)", re.DOTALL)
_FENCE = re.compile(r"^```(\S*)[ \t\r]*$", re.MULTILINE)
_SWE_AGENT_SYSTEM = "SETTING: You are a"
_WRAPPERS = [
    (re.compile(r"We're currently solving the following issue[^\n]*\nISSUE:"), "\nINSTRUCTIONS:"),
    (
        re.compile(r"Here's a running example.*?- NEW TASK DESCRIPTION -+", re.DOTALL),
        f"{'-' * 21} END OF NEW TASK DESCRIPTION",
    ),
]


def with_written_calls(messages: list[Message]) -> list[Message]:
    """They become tool calls, and the message after a reply becomes its result."""
    is_swe_agent = text_of(messages[0].get("content")).startswith(_SWE_AGENT_SYSTEM)
    rebuilt: list[Message] = []
    unanswered: list[str] = []
    for number, message in enumerate(messages):
        text = text_of(message.get("content"))
        if message["role"] == "assistant":
            is_tagged = "<function=" in text and "<function=" not in str(message.get("action"))
            is_command = (is_swe_agent or "action" in message) and not is_tagged
            prose, called = _command(message, text) if is_command else _tagged_calls(text)
            unanswered = [f"call_{number}_{place}" for place in range(len(called))]
            pieces = [calls(id_, *call) for id_, call in zip(unanswered, called, strict=True)]
            reply = one_reply([says("assistant", prose), *pieces])
            rebuilt.append(message | reply if called else message)
            if called and called[-1][0] == "finish":
                unanswered.pop()  # What follows is the user's.
        elif unanswered and message["role"] in ("user", "tool"):
            rebuilt += [
                returns(unanswered.pop(0), part) for part in _outputs(text, len(unanswered))
            ]
        else:
            rebuilt.append(message)
    return rebuilt


def template_of(prompt: str) -> str:
    """For SWE-agent's older prompts, and OpenHands' example of calls. '' for any other."""
    for opening, closing in _WRAPPERS:
        if start := opening.match(prompt):
            return start[0] + "{{task}}" + closing
    return ""


def _command(reply: Message, text: str) -> _ProseAndCalls:
    """SWE-agent runs the last fenced block, and its own files record what that was."""
    match reply:
        case {"action": str(command)} if command.strip():
            return text_of(reply.get("thought", text)), [("bash", {"command": command})]
    opened: list[re.Match[str]] = []
    reading: _ProseAndCalls = text, []
    for fence in _FENCE.finditer(text):
        if fence[1] or not opened:
            opened.append(fence)
        elif (start := opened.pop()) and not opened:
            command = text[start.end() : fence.start()].strip()
            reading = text[: start.start()], [("bash", {"command": command})]
    return reading


def _tagged_calls(content: str) -> _ProseAndCalls:
    """`<function=…>`, JSON in `<tool_call>` tags, or early OpenHands' `<execute_bash>`."""
    reasoning, closed, text = content.partition(CLOSE)
    if not closed:
        reasoning, text = "", content
    if tag := _FUNCTION.search(text):
        prose = text[: tag.start()].rstrip()
        # OpenHands runs one call. Qwen's form allows several, with each value on lines of its own.
        is_qwen = prose.endswith("<tool_call>")
        functions = _FUNCTION.findall(text)[: None if is_qwen else 1]
        written = [(name, _parameters(body, is_qwen)) for name, body in functions]
        return reasoning + closed + prose.removesuffix("<tool_call>"), written
    if tag := _CODE_ACT.search(text):
        argument = "command" if tag[1] == "execute_bash" else "code"
        return reasoning + closed + text[: tag.start()], [(tag[1], {argument: tag[2].strip()})]
    called = []
    for block in _JSON_CALL.findall(text):
        with suppress(ValueError):
            call = from_json_text(block)
            called.append((str(call.get("name")), call.get("arguments", {})))
    return reasoning + closed + _JSON_CALL.sub("", text), called


def _parameters(body: str, on_own_lines: bool) -> dict[str, str]:
    return {
        name: value.removeprefix("\n").removesuffix("\n") if on_own_lines else value
        for name, value in _PARAMETER.findall(body)
    }


def _outputs(text: str, at_most: int) -> list[str]:
    if not text.lstrip().startswith("<tool_response>"):
        return [text]
    parts = text.split("<tool_response>", at_most)[1:]
    return [part.strip().removesuffix("</tool_response>").strip() for part in parts]
