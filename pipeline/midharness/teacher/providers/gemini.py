"""Gemini, through its OpenAI-compatible API."""

from midharness.teacher.providers import Abilities


def abilities(model: str) -> Abilities:
    return Abilities(apis=("chat",), price_list="google")
