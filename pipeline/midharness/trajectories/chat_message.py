"""A Chat Completions message, the form that every harness's log and request is brought to."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from midharness.trajectories.dialects.chat import as_json, text_of


def _as_text(content: Any) -> Any:
    """What is neither text nor parts is left for validation to name."""
    is_in_parts = isinstance(content, list) and all(isinstance(part, dict) for part in content)
    return text_of(content) if is_in_parts or content is None else content


def _if_text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


Content = Annotated[str, BeforeValidator(_as_text)]


class Function(BaseModel):
    name: str
    arguments: Annotated[str, BeforeValidator(as_json)] = "{}"


class ToolCall(BaseModel):
    id: str | None = None
    type: str = "function"
    function: Function

    @model_validator(mode="before")
    @classmethod
    def _free_form_as_function(cls, call: Any) -> Any:
        match call:
            case {"custom": {"name": name, "input": text}}:
                function = {"name": name, "arguments": {"input": text}}
                return {"id": call.get("id"), "function": function}
        return call


class ChatMessage(BaseModel):
    """The fields that a server takes. A harness's own bookkeeping falls away here."""

    role: Literal["system", "developer", "user", "assistant", "tool", "exit"]
    content: Content = ""
    reasoning_content: str | None = None
    reasoning: Annotated[str | None, BeforeValidator(_if_text)] = None
    """vLLM's name for it. A server reads only its own."""
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    copied: bool = Field(default=False, exclude=True)
    """Repeated from another file as context, so not a turn of this one."""
    may_be_output: bool = Field(default=True, exclude=True)


CHAT = TypeAdapter(list[ChatMessage])
