"""Azure, where a deployment follows the rules of its model."""

from dataclasses import replace

from midharness.recipe.providers import maker_of
from midharness.teacher.providers import Abilities, gateway


def abilities(model: str) -> Abilities:
    maker = maker_of(model)
    rules = gateway.makers_rules(model)
    if maker in ("openai", None):
        # The older addresses, which name a deployment, have no Responses.
        apis = ("chat", "responses", "batch")
        rules = replace(rules, apis=apis, chat_cap="max_completion_tokens")
    # Only a Global Standard deployment takes the flex tier, and the others answer 400.
    return replace(rules, flex=False)
