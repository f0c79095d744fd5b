"""A cache for what masking finds in texts of any size."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from midharness.core.api_keys import key_values

T = TypeVar("T")


@dataclass(unsafe_hash=True)
class _Key:
    hashed: int
    length: int
    own_keys: tuple[str, ...]
    text: str = field(compare=False)


def cached_by_hash(function: Callable[[str], T]) -> Callable[[str], T]:
    """Like `lru_cache`, but it does not keep the texts, which can be megabytes each."""

    @lru_cache(maxsize=16_384)
    def by_key(key: _Key) -> T:
        text, key.text = key.text, ""
        return function(text)

    return lambda text: by_key(_Key(hash(text), len(text), key_values(), text))
