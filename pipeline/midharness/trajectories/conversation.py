"""From chat messages to steps. Every harness's format is brought to this form first."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from midharness.core.ids import digest
from midharness.core.records import Run, Step
from midharness.trajectories.actions import (
    TASK_COMPLETE,
    ActionFormat,
    commands_in,
    recorded_action,
)
from midharness.trajectories.documents import count_surrogates
from midharness.trajectories.instructions import task_in
from midharness.trajectories.records import Recording, Transcript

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
_NOT_EXECUTED = "action was not executed"
_REFUSALS = (f"<exception>{_NOT_EXECUTED}<", "Previous response had parsing errors")


def _as_text(content: Any) -> Any:
    """Content may come in parts. One that is not text leaves its type's name."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in content)
    return "" if content is None else content


def _as_json(arguments: Any) -> Any:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


Content = Annotated[str, BeforeValidator(_as_text)]


class Function(BaseModel):
    name: str
    arguments: Annotated[str, BeforeValidator(_as_json)] = "{}"


class ToolCall(BaseModel):
    id: str | None = None
    type: str = "function"
    function: Function


class ChatMessage(BaseModel):
    """The fields that a server takes. A harness's own bookkeeping falls away here."""

    role: Literal["system", "developer", "user", "assistant", "tool", "exit"]
    content: Content = ""
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    copied: bool = Field(default=False, exclude=True)
    """Repeated from another file as context, so not a turn of this one."""
    may_be_output: bool = Field(default=True, exclude=True)


def read_conversation(
    chat: Sequence[ChatMessage],
    *,
    source: str,
    action_format: ActionFormat,
    task_id: str | None = None,
    session: str | None = None,
    tools: Sequence[dict[str, Any]] | None = None,
    template: str = "",
) -> Recording:
    task = task_in(first_prompt(chat), template)
    messages = [message.model_dump(exclude_none=True) for message in chat]
    turns = [index for index, message in enumerate(chat) if message.role == "assistant"]
    counts: Counter[str] = Counter()
    steps: list[Step] = []
    turn_starts: dict[int, int] = {}
    for start, end in zip(turns, [*turns[1:], len(chat)], strict=False):
        reply = chat[start]
        if reply.copied:
            counts["copied_turns"] += 1
            continue
        commands = commands_in(messages[start], action_format)
        commands = {place: text for place, text in commands.items() if text != TASK_COMPLETE}
        counts["tool_calls_left_out"] += max(len(reply.tool_calls or ()) - len(commands), 0)
        if not commands:
            counts["turns_without_a_command"] += 1
            continue
        turn_starts[len(steps)] = start
        outputs = list(_outputs(reply, chat[start + 1 : end], action_format, list(commands)))
        # Arguments and outputs can be JSON within JSON, with surrogates of their own.
        counts["surrogates_replaced"] += count_surrogates([commands, outputs])
        sampled: tuple[str | None, ...] = (recorded_action(messages[start], action_format),)
        for command, output in zip(commands.values(), outputs, strict=True):
            steps.append(Step(command=command.strip(), observation=output, candidates=sampled))
            sampled = ()

    counts["runs_without_a_command"] += not steps

    # A session or a call id tells runs apart from the first turn on, so the id outlasts growth.
    named_early = turns and (session or any(call.id for call in chat[turns[0]].tool_calls or ()))
    identity = digest(session, messages[: turns[0] + 1] if named_early else messages)
    task_id = task_id or content_task_id(task)
    run_id = f"{task_id}__{identity[:12]}"
    transcript = Transcript(
        run_id=run_id,
        action_format=action_format,
        tools=list(tools or [BASH_TOOL]) if action_format.startswith("tool_call") else [],
        messages=messages,
        turn_starts=turn_starts,
    )
    run = Run(run_id=run_id, task_id=task_id, task=task, steps=tuple(steps), source=source)
    return Recording(run, transcript if steps else None, counts)


def content_task_id(task: object) -> str:
    return f"task-{digest(task)[:12]}"


def first_prompt(chat: Sequence[ChatMessage]) -> str:
    prompt = next((message.content for message in chat if message.role == "user"), "")
    if not prompt.strip():
        raise ValueError("no user message states the task")
    return prompt


def action_format_of(chat: Sequence[ChatMessage]) -> ActionFormat:
    if any(message.tool_calls for message in chat):
        return "tool_calls"
    opening = "".join(message.content for message in chat[:2] if message.role != "assistant")
    return "terminus" if '"keystrokes"' in opening else "fenced"


def _outputs(
    reply: ChatMessage, after: Sequence[ChatMessage], action_format: ActionFormat, places: list[int]
) -> Iterator[str | None]:
    if reply.tool_calls and action_format.startswith("tool_call"):
        results = [message for message in after if message.role == "tool"]
        by_id = {result.tool_call_id: result for result in results}
        ids = [call.id for call in reply.tool_calls]
        if None in ids or len(set(ids)) < len(ids) or not by_id.keys() <= set(ids):
            by_place = dict(enumerate(results))
        else:
            by_place = {place: by_id[id_] for place, id_ in enumerate(ids) if id_ in by_id}
        for place in places:
            yield _observation(by_place[place].content) if place in by_place else None
        return
    answered = after and after[0].role == "user" and after[0].may_be_output
    screen = _observation(after[0].content.rstrip()) if answered else None
    # One screen answers a whole batch, and appears after its last command.
    yield from [None if screen is None else ""] * (len(places) - 1)
    yield screen


def _observation(content: str) -> str | None:
    """None if the harness says that nothing ran. mini-swe-agent's JSON becomes plain text."""
    if content.startswith(_REFUSALS):
        return None
    result: Any = None
    if content.startswith("{") and '"returncode"' in content:
        with suppress(ValueError, RecursionError):
            result = json.loads(content)
    match result:
        case {"exception_info": problem} if problem == _NOT_EXECUTED:
            return None
        case {"returncode": code, "output": str(output)}:
            pass
        case {"returncode": code, "output_head": str(head), "output_tail": str(tail)}:
            output = f"{head}\n[output elided]\n{tail}"
        case _:
            return content
    parts = output.rstrip(), result.get("exception_info"), f"(exit_code={code})"
    return "\n\n".join(str(part) for part in parts if part)
