"""What a call cost, and the most that it could cost."""

import json
import re
from dataclasses import dataclass

from midharness.core.errors import RecipeError
from midharness.core.records import Record
from midharness.recipe.teacher_settings import Price, Teacher
from midharness.teacher.price_list import find_listing
from midharness.teacher.providers import Abilities

TIER_FACTORS = {"default": 1.0, "flex": 0.5, "batch": 0.5}
UNLISTED_TIER_FACTOR = 2.0  # A guess. Such a tier is never asked for, and meeting one halts a run.
CACHE_WRITE_FACTOR = 1.25
LONG_CACHE_WRITE_FACTOR = 2.5  # OpenAI's for 12 hours. Anthropic's for one hour is 2.


@dataclass(frozen=True)
class BilledTokens:
    input: int = 0
    """Includes the tokens read from the cache and written to it."""
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    """Includes hidden reasoning."""
    thinking_apart: int = 0
    """The part of `output` that the reply left out of its own count of output."""

    def __add__(self, other: "BilledTokens") -> "BilledTokens":
        return BilledTokens(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.thinking_apart + other.thinking_apart,
        )


class Tariff(Record):
    """USD per million tokens."""

    input: float
    cache_read: float
    cache_write: float
    output: float
    tiered: bool
    """Whether OpenAI's tier discounts apply."""
    long_above: int = 272_000
    """Above this many input tokens, the whole call is dearer by the two factors below."""
    long_input: float = 2
    long_output: float = 1.5

    def cost(self, usage: BilledTokens, tier: str) -> float:
        ordinary = max(usage.input - usage.cache_read - usage.cache_write, 0)
        reading = (
            ordinary * self.input
            + usage.cache_read * self.cache_read
            + usage.cache_write * self.cache_write
        )
        writing = usage.output * self.output
        if usage.input > self.long_above:
            reading, writing = self.long_input * reading, self.long_output * writing
        factor = TIER_FACTORS.get(tier, UNLISTED_TIER_FACTOR) if self.prices_by(tier) else 1
        return (reading + writing) * factor / 1e6

    def prices_by(self, tier: str) -> bool:
        """An unknown model gets no discount, but may be one of OpenAI's by another name."""
        return self.tiered or (tier == "priority" and self.output > 0)

    def worst_case(self, input_tokens: int, output_tokens: int, tier: str) -> float:
        """Every token at its dearest rate. Only a batch is sure of its discount."""
        return max(
            self.cost(
                BilledTokens(input_tokens, read, written, output_tokens),
                tier if tier == "batch" else "default",
            )
            for read, written in [(0, 0), (input_tokens, 0), (0, input_tokens)]
        )


def tariff_for(settings: Teacher, abilities: Abilities) -> Tariff:
    listing = find_listing(settings.real_model, settings.address)
    is_usual = settings.extra_body.keys().isdisjoint(abilities.surcharged)
    price = settings.price or (listing.price if listing and is_usual else None)
    if price is None:
        raise RecipeError(
            f"The price of {settings.model} is unknown, so no budget could hold. Set teacher.price "
            "to {input: ..., output: ...} in USD per million tokens, or to 0 if calls are free. "
            "If the name is your own for a known model, name that model in teacher.aliases."
        )
    keeps_long = re.search(r'"ttl": (?!"(5|30)m")', json.dumps(settings.extra_body))
    write = price.cache_write
    if write is None or (keeps_long and not settings.price):
        write = price.input * (LONG_CACHE_WRITE_FACTOR if keeps_long else CACHE_WRITE_FACTOR)
    return Tariff(
        input=price.input,
        cache_read=price.input if price.cache_read is None else price.cache_read,
        cache_write=write,
        output=price.output,
        tiered=abilities.discounts,
        **(listing.long_prompts if listing else {}),
    )


def listed_price(model: str, address: str | None = None) -> Price | None:
    listing = find_listing(model, address)
    return listing.price if listing else None
