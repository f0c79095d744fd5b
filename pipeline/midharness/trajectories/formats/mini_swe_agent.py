"""mini-swe-agent's own files, and conversions of them to something like ATIF."""

from typing import Any

from pydantic import AliasPath, BaseModel, Field

from midharness.trajectories.conversation import ChatMessage, action_format_of, read_conversation
from midharness.trajectories.formats.atif import Trajectory, read_atif
from midharness.trajectories.records import Recording


class Native(BaseModel):
    messages: list[ChatMessage]
    trajectory_format: str = "mini-swe-agent"
    instance_id: str | None = None
    exit_status: str | None = Field(default=None, validation_alias=AliasPath("info", "exit_status"))
    template: str = Field(
        default="", validation_alias=AliasPath("info", "config", "agent", "instance_template")
    )


class Converted(BaseModel):
    trajectory: Trajectory
    task_name: str | None = None
    trial_name: str | None = None
    reward: float | None = None


def read_native(value: Any) -> Recording:
    file = Native.model_validate(value)
    chat = [message for message in file.messages if message.role != "exit"]
    recording = read_conversation(
        chat,
        source=file.trajectory_format,
        action_format=action_format_of(chat),
        task_id=file.instance_id,
        template=file.template,
    )
    crashed = file.exit_status and file.exit_status != "Submitted"
    return recording.described(error=file.exit_status) if crashed else recording


def read_converted(value: Any) -> Recording:
    file = Converted.model_validate(value)
    recording = read_atif(file.trajectory, task_id=file.task_name)
    run_id = file.trial_name or recording.run.run_id
    return recording.described(run_id=run_id, reward=file.reward, source="converted")
