"""OpenRouter, a gateway that states its bill in every reply."""

from dataclasses import replace

from midharness.teacher.providers import Abilities, gateway


def abilities(model: str) -> Abilities:
    rules = gateway.abilities(model)
    return replace(rules, apis=tuple(api for api in rules.apis if api != "batch"))
