"""A cache for what masking finds in texts of any size."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from midharness.core.api_keys import key_values

T = TypeVar("T")


_MOST_TEXTS = 16_384


def cached_by_hash(function: Callable[[str], T]) -> Callable[[str], T]:
    """Like `lru_cache`, but it does not keep the texts, which can be megabytes each."""

    @lru_cache(maxsize=_MOST_TEXTS)
    def slot(*_key: object) -> list[T]:
        return []

    def cached(text: str) -> T:
        if not (held := slot(hash(text), len(text), key_values())):
            held.append(function(text))
        return held[0]

    return cached
