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
    schema: Body | None
    """With its name, as OpenAI takes it."""


@dataclass(frozen=True)
class Api:
    path: str
    text_part: str
    """The type of a part of a message."""
    spell: Callable[[Draft, Abilities], Body]
    """A field that is None is not sent."""


def _responses(draft: Draft, _: Abilities) -> Body:
    return {
        "input": draft.messages,
        "max_output_tokens": draft.output_cap,
        "reasoning": draft.effort and {"effort": draft.effort},
        "text": draft.schema and {"format": {"type": "json_schema", **draft.schema}},
        "store": False,
    }


def _chat(draft: Draft, abilities: Abilities) -> Body:
    schema = draft.schema
    return {
        "messages": draft.messages,
        abilities.chat_cap: draft.output_cap,
        "reasoning_effort": draft.effort,
        "response_format": schema and {"type": "json_schema", "json_schema": schema},
    }


APIS = {
    "responses": Api("/responses", "input_text", _responses),
    "batch": Api("/responses", "input_text", _responses),
    "chat": Api("/chat/completions", "text", _chat),
}
