"""What each provider can do: a file for each line of the table in `recipe/providers.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Abilities:
    """Of one model at one provider. The defaults suit any OpenAI-compatible server."""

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
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Sent with every request."""


def abilities_of(provider: str, model: str) -> Abilities:
    stated: Abilities = import_module(f"{__name__}.{provider}").abilities(model)
    return stated
