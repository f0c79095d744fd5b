"""DeepSeek."""

from midharness.teacher.providers import Abilities


def abilities(model: str) -> Abilities:
    return Abilities(apis=("chat", "responses"), chat_schemas=False, price_list="deepseek")
