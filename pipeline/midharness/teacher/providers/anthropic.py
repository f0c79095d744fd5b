"""Anthropic, through its own API. Its OpenAI-compatible one has no cache and no schemas."""

from midharness.teacher.providers import Abilities


def abilities(model: str) -> Abilities:
    return Abilities(
        apis=("messages",),
        breakpoint={"cache_control": {"type": "ephemeral"}},
        caps_thinking=True,
        price_list="anthropic",
        surcharged=("speed", "inference_geo"),
    )
