"""The body of a request, and the key under which its answer is kept."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from midharness.core.errors import RecipeError
from midharness.core.ids import GAP, digest, digest_around_gap
from midharness.judging.prompts import Prompt
from midharness.recipe.providers import PROVIDERS, provider_at
from midharness.recipe.teacher_settings import Teacher
from midharness.teacher.apis import APIS, Body, RequestParts
from midharness.teacher.calls import PaidCall, Question, cache_ordered, unordered
from midharness.teacher.habits import Habits
from midharness.teacher.prices import Tariff, tariff_for
from midharness.teacher.providers import Abilities, abilities_of

# Room for what a server adds: a chat template's own text, and markers around each part.
FRAMING_TOKENS = 256
FRAMING_TOKENS_PER_BLOCK = 8
# Only for these names is the default effort part of a key. Paid answers depend on that.
_KEYED_BY_DEFAULT_EFFORT = re.compile(r"gpt-5\.6-(sol|terra)(-\d{4}-\d\d-\d\d)?")


@dataclass(frozen=True)
class Requests:
    """How one kind of question is put to one model."""

    settings: Teacher
    purpose: str
    """Names the kind of question, in the ledger and as the schema's name."""
    schema: dict[str, Any]

    @cached_property
    def abilities(self) -> Abilities:
        return abilities_of(self.settings.provider_name, self.settings.real_model)

    @cached_property
    def address(self) -> str:
        return self.settings.address

    @cached_property
    def tariff(self) -> Tariff:
        return tariff_for(self.settings, self.abilities)

    @cached_property
    def api(self) -> str:
        """Live APIs give the same answers, so one that the provider lacks is replaced."""
        wanted, offered = self.settings.api, self.abilities.apis
        if wanted in offered:
            return wanted
        if wanted in ("batch", "messages"):
            raise RecipeError(
                f"teacher.api is {wanted}, which midharness cannot use for {self.settings.model} "
                f"at {self.provider}. Leave it out, or name the right teacher.provider."
            )
        return offered[0]

    @property
    def provider(self) -> str:
        return PROVIDERS[self.settings.provider_name].title

    @property
    def effort(self) -> str | None:
        # A model that reasons refuses a temperature.
        usual = self.abilities.effort if self.settings.temperature is None else None
        return self.identity["effort"] or usual

    @property
    def tier(self) -> str:
        if self.api == "batch":
            return "batch"
        return self.settings.service_tier or ("flex" if self.abilities.flex else "default")

    @property
    def uses_cache(self) -> bool:
        # A batch runs in any order, so its calls might all pay for writes that none reads.
        return self.settings.cache and self.api != "batch"

    @property
    def uses_breakpoints(self) -> bool:
        return self.uses_cache and bool(self.abilities.breakpoint)

    @cached_property
    def caps_thinking(self) -> bool:
        return self.abilities.caps_thinking and provider_at(self.address) is not None

    @property
    def savings(self) -> str:
        halved = {"flex": "the flex tier", "batch": "batches"}.get(self.tier)
        found = [f"{halved} at half price"] if halved and self.abilities.discounts else []
        if self.uses_cache:
            automatic = "calls ordered for an automatic cache"
            found.append("cache breakpoints" if self.uses_breakpoints else automatic)
        return ", and ".join(found) or "none"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that shapes an answer besides the prompt. A change here forfeits saved answers."""
        usual = "medium" if _KEYED_BY_DEFAULT_EFFORT.fullmatch(self.settings.model) else None
        return {
            "model": self.settings.model,
            "effort": self.settings.effort or usual,
            "temperature": self.settings.temperature,
            "schema": self.schema if self.settings.structured_output else None,
            "extra_body": self.settings.extra_body,
        }

    def key(self, prompt: Prompt) -> str:
        return digest(self.identity, prompt.messages())

    def keys(self, prompts: Sequence[Prompt]) -> list[str]:
        """The `key` of each of one state's prompts, which differ in their candidates alone."""
        key = digest_around_gap(self.identity, replace(prompts[0], candidates=GAP).messages())
        return [key(prompt.candidates) for prompt in prompts]

    def input_bytes(self, call: PaidCall) -> int:
        return sum(call.block_bytes) + self._fixed_bytes

    def most_tokens(self, call: PaidCall) -> int:
        """No token is shorter than a byte."""
        return self.input_bytes(call) + FRAMING_TOKENS + FRAMING_TOKENS_PER_BLOCK * len(call.blocks)

    def worst_case(self, call: PaidCall, habits: Habits) -> float:
        tokens = self.most_tokens(call)
        return habits.worst_case(self.tariff, tokens, self.settings.max_output_tokens, self.tier)

    def in_cache_order(
        self, turns: Iterable[Sequence[Question]], cache_key: str
    ) -> Iterator[PaidCall]:
        """The first calls for one run's questions, which are given turn by turn."""
        if not self.uses_cache:
            yield from unordered(chain.from_iterable(turns))
        elif turns := list(turns):
            yield cache_ordered(turns, cache_key)

    def body(self, call: PaidCall) -> Body:
        settings, abilities = self.settings, self.abilities
        is_marked = call.cache_key and self.uses_breakpoints
        names_tier = self.tier != "batch" and (abilities.flex or settings.service_tier)
        schema = {"name": self.purpose, "schema": self.schema, "strict": True}
        parts = RequestParts(
            self._marked_messages(call) if is_marked else call.question.prompt.messages(),
            settings.max_output_tokens,
            self.effort,
            self.tier if names_tier else None,
            schema if settings.structured_output else None,
        )
        fields = {
            "model": settings.model,
            "temperature": settings.temperature,
            "prompt_cache_key": call.cache_key if is_marked and abilities.takes_cache_key else None,
            **abilities.fields,
            **APIS[self.api].spell(parts, abilities),
        }
        return {k: value for k, value in fields.items() if value is not None} | settings.extra_body

    def _marked_messages(self, call: PaidCall) -> list[Body]:
        parts = [{"type": APIS[self.api].text_part, "text": text} for text in call.blocks]
        for index in call.breakpoints:
            parts[index] |= self.abilities.breakpoint
        user = parts[1:2]
        for part in parts[2:]:
            if part["text"].strip() and user[-1]["text"].strip():
                user.append(part)
            else:  # Anthropic refuses a blank part.
                user[-1] |= part | {"text": user[-1]["text"] + part["text"]}
        return [{"role": "system", "content": parts[:1]}, {"role": "user", "content": user}]

    @cached_property
    def _fixed_bytes(self) -> int:
        return len(json.dumps([self.identity["schema"], self.settings.extra_body]))


def describe_teacher(settings: Teacher) -> str:
    """Raises `RecipeError` if nothing could be bought with these settings. Needs no key."""
    requests = Requests(settings, "", {})
    tariff = requests.tariff
    return (
        f"{settings.model} at {requests.provider}, for ${tariff.input:g} and ${tariff.output:g} "
        f"a million input and output tokens. Savings: {requests.savings}."
    )
