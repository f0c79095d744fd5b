"""mini-swe-agent's own files, and conversions of them to something like ATIF."""

from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, BeforeValidator, Field

from midharness.trajectories.chat_message import ChatMessage
from midharness.trajectories.conversation import action_format_of, read_conversation
from midharness.trajectories.dialects.lists import as_chat
from midharness.trajectories.formats.atif import Trajectory, read_steps
from midharness.trajectories.records import Recording


class Native(BaseModel):
    messages: Annotated[list[ChatMessage], BeforeValidator(as_chat)]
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


def read_mini_swe_agent(value: Any) -> Recording | None:
    match value:
        case {"trajectory": {"schema_version": _}}:
            return _read_converted(Converted.model_validate(value))
        case {"trajectory_format": _} | {"info": _, "messages": list()}:
            return _read_native(Native.model_validate(value))
    return None


def _read_native(file: Native) -> Recording:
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


def _read_converted(file: Converted) -> Recording:
    recording = read_steps(file.trajectory, task_id=file.task_name)
    run_id = file.trial_name or recording.run.run_id
    return recording.described(run_id=run_id, reward=file.reward, source="converted")
