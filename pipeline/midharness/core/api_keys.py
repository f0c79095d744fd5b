"""The keys in this process's environment, which no text that leaves it may hold."""

import json
import os
import re
from collections.abc import Iterator

# Shorter ones are placeholders such as EMPTY or ollama, which elsewhere are just words.
MIN_KEY_CHARS = 8

_variables = {"OPENAI_API_KEY", "MIDHARNESS_API_KEY", "HF_TOKEN", "WANDB_API_KEY"}
_PARTLY_SHOWN = re.compile(r"(?<![\w-])[\w-]++\*{4,}[\w-]*")


def holds_a_key(variable: str) -> str:
    """Notes a variable that a recipe names, so that its value is hidden too."""
    _variables.add(variable)
    return variable


def api_keys(min_chars: int = MIN_KEY_CHARS) -> list[str]:
    """As they are, and as JSON spells them. The longest is first, since one may hold another."""
    values = {os.environ.get(variable, "").strip() for variable in tuple(_variables)}
    keys = [value for value in values if len(value) >= min_chars]
    escaped = [json.dumps(key)[1:-1] for key in keys]
    spellings = {*keys, *escaped, *(key.replace("/", "\\/") for key in escaped)}
    return sorted(spellings, key=lambda key: (-len(key), key))


def key_spans(text: str) -> Iterator[tuple[int, int]]:
    for key in api_keys():
        if key in text:
            yield from (found.span() for found in re.finditer(re.escape(key), text))


def without_keys(text: str, min_chars: int = MIN_KEY_CHARS) -> str:
    for key in api_keys(min_chars):
        text = text.replace(key, "[key]")
    return text


def error_without_keys(text: str) -> str:
    """Servers quote the key that they refuse, whole or with its middle starred out."""
    return _PARTLY_SHOWN.sub("[key]", without_keys(text, min_chars=len("EMPTY") + 1))
