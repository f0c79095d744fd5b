"""A gateway such as LiteLLM, which serves many makers' models through OpenAI's API."""

from dataclasses import replace

from midharness.recipe.providers import maker_of
from midharness.teacher.providers import Abilities, abilities_of


def abilities(model: str) -> Abilities:
    rules = makers_rules(model)
    # Anthropic's breakpoints pass through Chat Completions, but have no place in Responses.
    apis = ("chat", "messages") if "messages" in rules.apis else rules.apis
    return replace(rules, apis=apis, caps_thinking=False)


def makers_rules(model: str) -> Abilities:
    return abilities_of(maker_of(model) or "compatible", model)
