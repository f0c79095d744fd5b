"""Harbor's Agent Trajectory Interchange Format, turned back into the messages that were sent."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from midharness.trajectories.chat_message import ChatMessage, Content, Function, ToolCall
from midharness.trajectories.conversation import action_format_of, read_conversation
from midharness.trajectories.records import Recording


class AtifCall(BaseModel):
    tool_call_id: str | None = None
    name: str = Field(validation_alias=AliasChoices("function_name", "tool_name"))
    arguments: dict[str, Any] = Field(default_factory=dict)


class AtifResult(BaseModel):
    source_call_id: str | None = None
    content: Content = ""


class Observation(BaseModel):
    results: list[AtifResult]


class AtifStep(BaseModel):
    source: Literal["system", "user", "agent"]
    message: Content = ""
    reasoning_content: str | None = None
    tool_calls: list[AtifCall] | None = None
    observation: Observation | None = None
    is_copied_context: bool | None = None


class Trajectory(BaseModel):
    schema_version: str
    steps: list[AtifStep]
    session_id: str | None = None
    agent: str = Field(default="", validation_alias=AliasPath("agent", "name"))
    parser: str | None = Field(default=None, validation_alias=AliasPath("agent", "extra", "parser"))
    tools: list[dict[str, Any]] | None = Field(
        default=None, validation_alias=AliasPath("agent", "tool_definitions")
    )


def read_atif(value: Any) -> Recording | None:
    match value:
        case {"schema_version": str(version)} if version.lower().startswith("atif"):
            return read_steps(Trajectory.model_validate(value))
    return None


def subagents_in(value: Any) -> list[Any]:
    match value:
        case {"subagent_trajectories": list(subagents)}:
            return subagents
    return []


def read_steps(file: Trajectory, task_id: str | None = None) -> Recording:
    terminus = file.agent.startswith("terminus")
    chat = list(_messages(file.steps, terminus))
    recording = read_conversation(
        chat,
        source=file.schema_version,
        action_format="terminus" if terminus else action_format_of(chat),
        task_id=task_id,
        session=file.session_id,
        tools=file.tools,
    )
    # The rebuilt replies are JSON, which a prompt that asks for XML would contradict.
    return replace(recording, transcript=None) if file.parser == "xml" else recording


def _messages(steps: list[AtifStep], terminus: bool) -> Iterator[ChatMessage]:
    for number, step in enumerate(steps):
        if step.source == "agent":
            yield from _turn(step, number, terminus)
        # Later system steps are the harness's notes to the reader, never sent to the model.
        elif step.source == "user" or number == 0:
            yield ChatMessage(role=step.source, content=step.message, may_be_output=False)


def _turn(step: AtifStep, number: int, terminus: bool) -> Iterator[ChatMessage]:
    results = step.observation.results if step.observation else []
    calls = [
        ToolCall(id=call.tool_call_id or f"call_{number}_{place}", function=_function(call))
        for place, call in enumerate([] if terminus else step.tool_calls or [])
    ]
    yield ChatMessage(
        role="assistant",
        content=_terminus_reply(step) if terminus else step.message,
        reasoning_content=step.reasoning_content,
        tool_calls=calls or None,
        copied=bool(step.is_copied_context),
    )
    if results and not calls:
        yield ChatMessage(role="user", content="\n".join(result.content for result in results))
    for call, result in zip(calls, results, strict=False):
        call_id = result.source_call_id or call.id
        yield ChatMessage(role="tool", content=result.content, tool_call_id=call_id)


def _function(call: AtifCall) -> Function:
    """Converters spell the shell tool's `command` the way Terminus does."""
    arguments = {"command" if k == "keystrokes" else k: v for k, v in call.arguments.items()}
    return Function.model_validate({"name": call.name, "arguments": arguments})


def _terminus_reply(step: AtifStep) -> str:
    """Harbor takes an accepted reply apart, and keeps the others as they came."""
    if not step.tool_calls and not re.match("Analysis:|Plan:", step.message):
        return step.message
    calls = step.tool_calls or []
    analysis, _, plan = f"\n{step.message}".partition("\nPlan:")
    reply = {
        "analysis": analysis.strip().removeprefix("Analysis:").strip(),
        "plan": plan.strip(),
        "commands": [call.arguments for call in calls if call.name == "bash_command"],
        "task_complete": any(call.name == "mark_task_complete" for call in calls),
    }
    return json.dumps(reply, ensure_ascii=False)
