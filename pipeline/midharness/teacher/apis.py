"""How each API spells a request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from midharness.teacher.providers import Abilities

Body = dict[str, Any]


@dataclass(frozen=True)
class Draft:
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
    spell: Callable[[Draft, Abilities], Body]
    """A field that is None is not sent."""
    sdk: str = "openai"


def _responses(draft: Draft, _: Abilities) -> Body:
    return {
        "input": draft.messages,
        "max_output_tokens": draft.output_cap,
        "reasoning": draft.effort and {"effort": draft.effort},
        "text": draft.schema and {"format": {"type": "json_schema", **draft.schema}},
        "service_tier": draft.tier,
        "store": False,
    }


def _chat(draft: Draft, abilities: Abilities) -> Body:
    schema = draft.schema if abilities.chat_schemas else None
    return {
        "messages": draft.messages,
        abilities.chat_cap: draft.output_cap,
        "reasoning_effort": draft.effort,
        "service_tier": draft.tier,
        "response_format": schema and {"type": "json_schema", "json_schema": schema},
    }


def _messages(draft: Draft, _: Abilities) -> Body:
    first, *others = draft.messages
    has_system = first["role"] == "system"
    form = draft.schema and {"type": "json_schema", "schema": draft.schema["schema"]}
    output = {name: value for name, value in [("effort", draft.effort), ("format", form)] if value}
    return {
        "system": first["content"] if has_system else None,
        "messages": others if has_system else draft.messages,
        "max_tokens": draft.output_cap,
        "output_config": output or None,
        "service_tier": "standard_only",
    }


APIS = {
    "responses": Api("/responses", "input_text", _responses),
    "batch": Api("/responses", "input_text", _responses),
    "chat": Api("/chat/completions", "text", _chat),
    "messages": Api("/v1/messages", "text", _messages, sdk="anthropic"),
}
