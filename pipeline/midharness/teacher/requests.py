"""The body of a request, and the key under which its answer is kept."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from midharness.core.ids import digest
from midharness.judging.prompts import Prompt
from midharness.recipe.teacher_settings import Teacher
from midharness.teacher.apis import APIS, Body, Draft
from midharness.teacher.calls import PaidCall, Question, cache_ordered, unordered
from midharness.teacher.habits import Habits
from midharness.teacher.prices import Tariff, tariff_for
from midharness.teacher.providers import Abilities, abilities_of

# Room for what a server adds: a chat template's own text, and markers around each part.
FRAMING_TOKENS = 256
FRAMING_TOKENS_PER_BLOCK = 8


@dataclass(frozen=True)
class Requests:
    """How one kind of question is put to one model."""

    settings: Teacher
    purpose: str
    """Names the kind of question, in the ledger and as the schema's name."""
    schema: dict[str, Any]

    @cached_property
    def abilities(self) -> Abilities:
        return abilities_of(self.settings.provider_name, self.settings.model)

    @cached_property
    def address(self) -> str:
        return self.settings.address

    @cached_property
    def tariff(self) -> Tariff:
        return tariff_for(self.settings, self.abilities)

    @property
    def effort(self) -> str | None:
        return self.settings.effort or self.abilities.effort

    @property
    def tier(self) -> str:
        if self.settings.api == "batch":
            return "batch"
        return self.settings.service_tier or ("flex" if self.abilities.flex else "default")

    @property
    def uses_breakpoints(self) -> bool:
        # A batch runs in any order, so its calls might all pay for writes that none reads.
        return (
            bool(self.abilities.breakpoint) and self.settings.cache and self.settings.api != "batch"
        )

    @property
    def path(self) -> str:
        return APIS[self.settings.api].path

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

    def in_cache_order(
        self, turns: Iterable[Sequence[Question]], cache_key: str
    ) -> Iterator[PaidCall]:
        """The first calls for one run's questions, which are given turn by turn."""
        if not self.uses_breakpoints:
            yield from unordered(chain.from_iterable(turns))
        elif turns := list(turns):
            yield cache_ordered(turns, cache_key)

    def body(self, call: PaidCall) -> Body:
        settings, abilities = self.settings, self.abilities
        is_marked = call.cache_key and self.uses_breakpoints
        schema = {"name": self.purpose, "schema": self.schema, "strict": True}
        draft = Draft(
            self._marked_messages(call) if is_marked else call.question.prompt.messages(),
            settings.max_output_tokens,
            self.effort,
            schema if settings.structured_output else None,
        )
        names_tier = self.tier != "batch" and (abilities.flex or settings.service_tier)
        fields = {
            "model": settings.model,
            "temperature": settings.temperature,
            "service_tier": self.tier if names_tier else None,
            "prompt_cache_key": call.cache_key if is_marked and abilities.takes_cache_key else None,
            **abilities.fields,
            **APIS[settings.api].spell(draft, abilities),
        }
        return {k: value for k, value in fields.items() if value is not None} | settings.extra_body

    def _marked_messages(self, call: PaidCall) -> list[Body]:
        parts = [{"type": APIS[self.settings.api].text_part, "text": text} for text in call.blocks]
        for index in call.breakpoints:
            parts[index] |= self.abilities.breakpoint
        return [{"role": "system", "content": parts[:1]}, {"role": "user", "content": parts[1:]}]

    @cached_property
    def _fixed_bytes(self) -> int:
        return len(json.dumps([self.identity["schema"], self.settings.extra_body]))
