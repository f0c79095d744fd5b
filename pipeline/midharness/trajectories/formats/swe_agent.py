"""SWE-agent's .traj files."""

from typing import Any

from pydantic import AliasPath, BaseModel, Field

from midharness.trajectories.dialects.chat import says
from midharness.trajectories.formats.message_lists import read_messages
from midharness.trajectories.records import Recording


class TrajStep(BaseModel):
    action: str
    observation: str | None = None
    thought: str | None = None
    query: list[dict[str, Any]] = Field(default_factory=list)
    messages: list[dict[str, Any]] = Field(default_factory=list)


class Traj(BaseModel):
    history: list[dict[str, Any]] = Field(default_factory=list)
    trajectory: list[TrajStep] = Field(default_factory=list)
    exit_status: str | None = Field(default=None, validation_alias=AliasPath("info", "exit_status"))


def read_traj(value: Any) -> Recording | None:
    match value:
        case {"history": [{"role": _, "agent": _}, *_]} | {
            "trajectory": [{"action": _, "observation": _}, *_]
        }:
            file = Traj.model_validate(value)
        case _:
            return None
    history = [message for message in file.history or _rebuilt(file) if not message.get("is_demo")]
    # The history ends with the last reply, since nobody was left to read its output.
    last = history[-1] if history else {}
    for step in file.trajectory[-1:]:
        if step.action.strip() == str(last.get("action")).strip() and step.observation is not None:
            history.append(says("tool" if last.get("tool_calls") else "user", step.observation))
    recording = read_messages(history).described(source="swe-agent")
    crashed = file.exit_status and not file.exit_status.startswith("submitted")
    return recording.described(error=file.exit_status) if crashed else recording


def _rebuilt(file: Traj) -> list[dict[str, Any]]:
    """From the first step's prompt, and then the steps."""
    first = file.trajectory[0]
    history = [m for m in first.query or first.messages if m.get("role") in ("system", "user")][:2]
    for step in file.trajectory:
        history.append(says("assistant", step.thought) | {"action": step.action})
        history += [] if step.observation is None else [says("user", step.observation)]
    return history
