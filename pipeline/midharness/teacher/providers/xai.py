"""xAI."""

from midharness.teacher.providers import Abilities


def abilities(model: str) -> Abilities:
    return Abilities(apis=("responses", "chat"), price_list="x-ai")
