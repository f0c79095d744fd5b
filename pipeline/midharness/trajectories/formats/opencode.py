"""What `opencode export` prints: messages in parts, each call with its result."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from midharness.llm.model import Message
from midharness.trajectories.dialects.chat import calls, one_reply, returns, says, thinks
from midharness.trajectories.formats.sessions import read_session_messages
from midharness.trajectories.records import Recording


class Part(BaseModel):
    type: str
    text: str = ""
    synthetic: bool = False
    ignored: bool = False
    tool: str = ""
    call_id: str | None = Field(default=None, alias="callID")
    state: dict[str, Any] = Field(default_factory=dict)


class Exported(BaseModel):
    id: str | None = Field(default=None, validation_alias=AliasPath("info", "id"))
    role: str = Field(validation_alias=AliasPath("info", "role"))
    summary: Any = Field(default=None, validation_alias=AliasPath("info", "summary"))
    error: Any = Field(default=None, validation_alias=AliasPath("info", "error"))
    parts: list[Part]


class Export(BaseModel):
    id: str | None = Field(default=None, validation_alias=AliasPath("info", "id"))
    undone_from: str | None = Field(
        default=None, validation_alias=AliasPath("info", "revert", "messageID")
    )
    messages: list[Exported]


def read_export(value: Any) -> Recording | None:
    match value:
        case {"messages": [{"info": _, "parts": _}, *_]}:
            file = Export.model_validate(value)
        case _:
            return None
    ids = [message.id for message in file.messages]
    end = ids.index(file.undone_from) if file.undone_from and file.undone_from in ids else len(ids)
    return read_session_messages(
        (piece for message in file.messages[:end] for piece in _messages(message)),
        "opencode",
        file.id,
        compactions=sum(message.summary is True for message in file.messages[:end]),
        abandoned_turns=sum(message.role == "assistant" for message in file.messages[end:]),
    )


def _messages(message: Exported) -> Iterator[Message]:
    if message.role != "assistant":
        typed = [
            p.text for p in message.parts if p.type == "text" and not (p.synthetic or p.ignored)
        ]
        yield from [says(message.role, "\n".join(typed))] if typed else []
    elif message.summary is not True:
        # Older versions keep many replies in one message.
        for _, parts in groupby(message.parts, lambda part: part.type == "step-start"):
            pieces = [piece for part in parts for piece in _pieces(part)]
            reply = one_reply(pieces)
            if "tool_calls" in reply or (reply["content"] and not message.error):
                yield from [reply, *(piece for piece in pieces if piece["role"] == "tool")]


def _pieces(part: Part) -> Iterator[Message]:
    if part.type == "text":
        yield says("assistant", part.text)
    elif part.type == "reasoning":
        yield thinks(part.text)
    elif part.type == "tool":
        yield calls(part.call_id, part.tool, part.state.get("input", {}))
        if (result := part.state.get("output", part.state.get("error"))) is not None:
            yield returns(part.call_id, result)
