"""Any other OpenAI-compatible server, such as vLLM or SGLang. It gets only standard fields."""

import re

from midharness.teacher.providers import Abilities


def abilities(model: str) -> Abilities:
    # OpenAI's reasoning models refuse the older name, which some other servers alone obey.
    is_newer = re.match(r"gpt-[5-9]|o\d", model)
    return Abilities(chat_cap="max_completion_tokens" if is_newer else "max_tokens")
