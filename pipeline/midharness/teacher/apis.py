"""How each API spells a request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from midharness.teacher.providers import Abilities

Body = dict[str, Any]


@dataclass(frozen=True)
class RequestParts:
    """A request, apart from the fields that every API spells alike."""

    messages: list[Body]
    output_cap: int
    effort: str | None
    tier: str | None
    schema: Body | None
    """With its name, as OpenAI takes it."""


@dataclass(frozen=True)
class Api:
    path: str
    text_part: str
    """The type of a part of a message."""
    spell: Callable[[RequestParts, Abilities], Body]
    """A field that is None is not sent."""
    sdk: str = "openai"


def _responses(parts: RequestParts, _: Abilities) -> Body:
    return {
        "input": parts.messages,
        "max_output_tokens": parts.output_cap,
        "reasoning": parts.effort and {"effort": parts.effort},
        "text": parts.schema and {"format": {"type": "json_schema", **parts.schema}},
        "service_tier": parts.tier,
        "store": False,
    }


def _chat(parts: RequestParts, abilities: Abilities) -> Body:
    schema = parts.schema if abilities.chat_schemas else None
    return {
        "messages": parts.messages,
        abilities.chat_cap: parts.output_cap,
        "reasoning_effort": parts.effort,
        "service_tier": parts.tier,
        "response_format": schema and {"type": "json_schema", "json_schema": schema},
    }


def _messages(parts: RequestParts, _: Abilities) -> Body:
    first, *others = parts.messages
    has_system = first["role"] == "system"
    form = parts.schema and {"type": "json_schema", "schema": parts.schema["schema"]}
    output = {name: value for name, value in [("effort", parts.effort), ("format", form)] if value}
    return {
        "system": first["content"] if has_system else None,
        "messages": others if has_system else parts.messages,
        "max_tokens": parts.output_cap,
        "output_config": output or None,
        "service_tier": "standard_only",
    }


APIS = {
    "responses": Api("/responses", "input_text", _responses),
    "batch": Api("/responses", "input_text", _responses),
    "chat": Api("/chat/completions", "text", _chat),
    "messages": Api("/v1/messages", "text", _messages, sdk="anthropic"),
}
