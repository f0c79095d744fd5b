"""Ids and seeded choices that depend on content alone, never on the order of the input."""

import hashlib
import json
import random
from collections.abc import Callable

GAP = "\0"
_json = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: object) -> str:
    """A 96-bit id of any JSON values."""
    return hashlib.sha256(_json(parts).encode()).hexdigest()[:24]


def digest_around_gap(*parts: object) -> Callable[[str], str]:
    """Gives `digest(*parts)` with a text in place of the last `GAP`. The rest is hashed once."""
    before, _, after = _json(parts).rpartition(_json(GAP)[1:-1])
    opening = hashlib.sha256(before.encode())

    def filled(text: str) -> str:
        whole = opening.copy()
        whole.update((_json(text)[1:-1] + after).encode())
        return whole.hexdigest()[:24]

    return filled


def seeded(*parts: object) -> random.Random:
    return random.Random(digest(*parts))
