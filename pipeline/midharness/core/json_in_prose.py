"""JSON objects as models write them, with other text around."""

import json
import re
from typing import Any, NamedTuple

MAX_FALSE_STARTS = 100
"""Each can cost a pass over the whole text."""

_OBJECT_START = re.compile(r'\{\s*"')


class Spotted(NamedTuple):
    start: int
    end: int
    members: dict[str, Any]
    error: Exception | None = None
    """Why it is no object after all. It is then empty."""


def next_object(text: str, position: int, decoder: json.JSONDecoder) -> Spotted | None:
    if not (opening := _OBJECT_START.search(text, position)):
        return None
    try:
        members, end = decoder.raw_decode(text, opening.start())
    except (ValueError, RecursionError) as error:
        return Spotted(opening.start(), opening.start(), {}, error)
    return Spotted(opening.start(), end, members)
