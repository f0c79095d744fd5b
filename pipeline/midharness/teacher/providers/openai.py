"""OpenAI. What a model takes depends on its generation."""

import re
from dataclasses import replace

from midharness.teacher.providers import Abilities

_EXPLICIT = {"mode": "explicit"}
_WITH_FLEX = re.compile(r"gpt-(5\.[4-6]|6|6\.1)(-(sol|terra|luna|astra|mini|nano))?(-[\d-]{8,10})?")


def abilities(model: str) -> Abilities:
    model = model.lower()
    found = re.match(r"gpt-(\d)(?!\d)(?:\.(\d+))?", model)
    version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
    reasons = version >= (5, 0) or re.match(r"o\d", model)
    earlier = Abilities(
        discounts=True,
        flex=bool(_WITH_FLEX.fullmatch(model)),
        # Reasoning models refuse the older name, which some other servers alone obey.
        chat_cap="max_completion_tokens" if reasons else "max_tokens",
        caps_thinking=True,
        fields={"store": False},
        price_list="openai",
    )
    if version < (5, 6):
        return earlier
    return replace(
        earlier,
        breakpoint={"prompt_cache_breakpoint": _EXPLICIT},
        takes_cache_key=True,
        effort=None if re.search(r"-(pro|chat)\b", model) else "medium",
        # The implicit mode would charge every call for a cache write that nothing reads.
        fields={
            "prompt_cache_options": _EXPLICIT,
            "store": False,
            "safety_identifier": "midharness",
        },
    )
