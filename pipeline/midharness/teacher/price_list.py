"""List prices, from the table that `genai-prices` ships. Nothing is fetched."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from midharness.recipe.providers import unprefixed
from midharness.recipe.teacher_settings import Price
from midharness.teacher.providers.gateway import makers_rules

# Some prices go by the hour and the weekday, so the dearest of the coming week is taken.
_HOURS_AHEAD = 7 * 24


@dataclass(frozen=True)
class Listing:
    price: Price
    long_prompts: dict[str, Any]
    """What a long prompt costs, as fields of a `Tariff`."""


@cache
def find_listing(model: str, address: str | None) -> Listing | None:
    """At the price of the service at `address` if that is listed, or else at its maker's."""
    from genai_prices.data_snapshot import get_snapshot

    name = unprefixed(model)
    maker = makers_rules(name).price_list
    places: list[tuple[str, str | None, str | None]] = [(model, None, address)] if address else []
    for known_as, seller, url in [*places, *[(name, maker, None)] * bool(maker)]:
        with suppress(LookupError):
            _, found = get_snapshot().find_provider_model(known_as, None, seller, url)
            now = datetime.now(UTC)
            week = (found.get_prices(now + timedelta(hours=hour)) for hour in range(_HOURS_AHEAD))
            return _listing(max(week, key=lambda prices: _base(prices.output_mtok) or 0))
    return None


def _listing(prices: Any) -> Listing | None:
    stated = {name: getattr(prices, f"{name}_mtok") for name in Price.model_fields}
    if stated["input"] is None or stated["output"] is None:
        return None
    price, long_prompts = Price.model_validate({n: _base(p) for n, p in stated.items()}), {}
    for name in "input", "output":
        if (tiers := getattr(stated[name], "tiers", None)) and stated[name].base:
            long_prompts[f"long_{name}"] = float(max(t.price for t in tiers) / stated[name].base)
            long_prompts["long_above"] = min(tier.start for tier in tiers)
    return Listing(price, long_prompts)


def _base(price: Any) -> float | None:
    return None if price is None else float(getattr(price, "base", price))
