"""The body of a request, and the key under which its answer is kept."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from midharness.core.ids import digest
from midharness.judging.prompts import Prompt
from midharness.recipe.teacher_settings import Teacher
from midharness.teacher.address import address_of
from midharness.teacher.calls import PaidCall
from midharness.teacher.habits import Habits
from midharness.teacher.prices import Tariff, listed_price, tariff_for

# Room for what a server adds: a chat template's own text, and markers around each part.
FRAMING_TOKENS = 256
FRAMING_TOKENS_PER_BLOCK = 8
_EXPLICIT = {"mode": "explicit"}


@dataclass(frozen=True)
class Requests:
    """How one kind of question is put to one model."""

    settings: Teacher
    purpose: str
    """Names the kind of question, in the ledger and as the schema's name."""
    schema: dict[str, Any]

    @cached_property
    def is_openai(self) -> bool:
        return listed_price(self.settings.model) is not None

    @cached_property
    def address(self) -> str:
        return address_of(self.settings)

    @cached_property
    def tariff(self) -> Tariff:
        return tariff_for(self.settings)

    @property
    def effort(self) -> str | None:
        return self.settings.effort or ("medium" if self.is_openai else None)

    @property
    def tier(self) -> str:
        if self.settings.api == "batch":
            return "batch"
        return self.settings.service_tier or ("flex" if self.is_openai else "default")

    @property
    def uses_breakpoints(self) -> bool:
        # A batch runs in any order, so its calls might all pay for writes that none reads.
        return self.is_openai and self.settings.cache and self.settings.api != "batch"

    @property
    def path(self) -> str:
        return "/chat/completions" if self.settings.api == "chat" else "/responses"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that shapes an answer besides the prompt. A change here forfeits saved answers."""
        return {
            "model": self.settings.model,
            "effort": self.effort,
            "temperature": self.settings.temperature,
            "schema": self.schema if self.settings.structured_output else None,
            "extra_body": self.settings.extra_body,
        }

    def key(self, prompt: Prompt) -> str:
        return digest(self.identity, prompt.messages())

    def input_bytes(self, call: PaidCall) -> int:
        return sum(call.block_bytes) + self._fixed_bytes

    def worst_case(self, call: PaidCall, habits: Habits) -> float:
        """No token is shorter than a byte."""
        tokens = (
            self.input_bytes(call) + FRAMING_TOKENS + FRAMING_TOKENS_PER_BLOCK * len(call.blocks)
        )
        return habits.worst_case(self.tariff, tokens, self.settings.max_output_tokens, self.tier)

    def body(self, call: PaidCall) -> dict[str, Any]:
        chat = self.settings.api == "chat"
        if not call.cache_key:
            return {
                "messages" if chat else "input": call.question.prompt.messages(),
                **self._fields,
            }
        parts: list[dict[str, Any]] = [
            {"type": "text" if chat else "input_text", "text": block} for block in call.blocks
        ]
        for index in call.breakpoints:
            parts[index]["prompt_cache_breakpoint"] = _EXPLICIT
        messages = [
            {"role": "system", "content": parts[:1]},
            {"role": "user", "content": parts[1:]},
        ]
        return {
            "messages" if chat else "input": messages,
            "prompt_cache_key": call.cache_key,
            **self._fields,
        }

    @cached_property
    def _fixed_bytes(self) -> int:
        return len(json.dumps([self.identity["schema"], self.settings.extra_body]))

    @cached_property
    def _fields(self) -> dict[str, Any]:
        settings = self.settings
        fields = {"model": settings.model, "temperature": settings.temperature}
        fields |= self._chat_fields() if settings.api == "chat" else self._responses_fields()
        if self.tier != "batch" and (self.is_openai or settings.service_tier):
            fields["service_tier"] = self.tier
        sent: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
        if self.is_openai:
            # The implicit mode would charge every call for a cache write that nothing reads.
            sent |= {
                "prompt_cache_options": _EXPLICIT,
                "store": False,
                "safety_identifier": "midharness",
            }
        return sent | settings.extra_body

    def _responses_fields(self) -> dict[str, Any]:
        schema = self._named_schema()
        return {
            "max_output_tokens": self.settings.max_output_tokens,
            "reasoning": self.effort and {"effort": self.effort},
            "text": schema and {"format": {"type": "json_schema", **schema}},
            "store": False,
        }

    def _chat_fields(self) -> dict[str, Any]:
        schema = self._named_schema()
        # OpenAI's reasoning models refuse the older name, which some other servers alone obey.
        newer = re.match(r"gpt-[5-9]|o\d", self.settings.model)
        return {
            "max_completion_tokens" if newer else "max_tokens": self.settings.max_output_tokens,
            "reasoning_effort": self.effort,
            "response_format": schema and {"type": "json_schema", "json_schema": schema},
        }

    def _named_schema(self) -> dict[str, Any] | None:
        if not self.settings.structured_output:
            return None
        return {"name": self.purpose, "schema": self.schema, "strict": True}
