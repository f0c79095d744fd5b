"""Any other OpenAI-compatible server, such as vLLM or SGLang. It gets only standard fields."""

from midharness.teacher.providers import Abilities, openai


def abilities(model: str) -> Abilities:
    return Abilities(chat_cap=openai.abilities(model).chat_cap)
