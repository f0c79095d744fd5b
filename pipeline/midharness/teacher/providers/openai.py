"""OpenAI."""

from midharness.teacher.providers import Abilities

_EXPLICIT = {"mode": "explicit"}


def abilities(model: str) -> Abilities:
    return Abilities(
        breakpoint={"prompt_cache_breakpoint": _EXPLICIT},
        takes_cache_key=True,
        discounts=True,
        flex=True,
        effort="medium",
        chat_cap="max_completion_tokens",
        # The implicit mode would charge every call for a cache write that nothing reads.
        fields={
            "prompt_cache_options": _EXPLICIT,
            "store": False,
            "safety_identifier": "midharness",
        },
    )
