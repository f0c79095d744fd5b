"""What each provider can do: a file for each line of the table in `recipe/providers.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from midharness.recipe.providers import unprefixed


@dataclass(frozen=True)
class Abilities:
    """Of one model at one provider. The defaults suit any OpenAI-compatible server."""

    apis: tuple[str, ...] = ("responses", "chat", "batch")
    """The first is used unless the recipe names another of them."""
    breakpoint: Mapping[str, Any] = field(default_factory=dict)
    """Added to a part that ends a prefix to cache. Without one, the cache is automatic."""
    takes_cache_key: bool = False
    discounts: bool = False
    """Whether the flex tier and batches cost half."""
    flex: bool = False
    """Whether to ask for the flex tier unless the recipe names another."""
    effort: str | None = None
    """Sent unless the recipe names another."""
    chat_cap: str = "max_tokens"
    """What Chat Completions calls the output cap."""
    chat_schemas: bool = True
    """Whether Chat Completions takes a JSON schema."""
    caps_thinking: bool = False
    """Whether the output cap is sure to cover thinking, at the provider's own address."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Sent with every request."""
    price_list: str | None = None
    """Its name in `genai-prices`."""
    surcharged: tuple[str, ...] = ()
    """Request fields with which the list price does not hold."""


def abilities_of(provider: str, model: str) -> Abilities:
    stated: Abilities = import_module(f"{__name__}.{provider}").abilities(unprefixed(model))
    return stated
