"""The keys in this process's environment, which no text that leaves it may hold."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

# A shorter key can turn up inside a word by chance, so it counts only as a whole word.
MIN_KEY_CHARS = 8
_SHORTEST_KEY = 4
# What people give a server that wants no key. Elsewhere these are just words.
_PLACEHOLDER = re.compile(
    r"(?i)empty|none|null|dummy|fake|test|local|unused|ollama|vllm|sglang|openai|token|secret"
    r"|api.?key|no.?key|lm.?studio|placeholder|anything|not.?(?:needed|used|required)|x+|12345?6?"
)

_variables = {"OPENAI_API_KEY", "MIDHARNESS_API_KEY", "HF_TOKEN", "WANDB_API_KEY"}
_fixed_values: tuple[str, ...] = ()
_PARTLY_SHOWN = re.compile(r"(?<![\w-])[\w-]++\*{4,}[\w-]*")


def holds_a_key(variable: str) -> str:
    """Notes a variable that a recipe names, so that its value is hidden too."""
    _variables.add(variable)
    return variable


def key_variables() -> tuple[str, ...]:
    return tuple(_variables)


def fix_keys(variables: Iterable[str]) -> None:
    """For a worker, whose environment never changes. Masking asks for the keys at every text."""
    global _fixed_values
    _variables.update(variables)
    _fixed_values = key_values()


def key_values() -> tuple[str, ...]:
    return _fixed_values or tuple(os.environ.get(name, "").strip() for name in key_variables())


def keys_by_variable() -> dict[str, bytes]:
    """As a line of JSON holds them."""
    values = {variable: os.environ.get(variable, "").strip() for variable in tuple(_variables)}
    return {
        variable: json.dumps(key, ensure_ascii=False)[1:-1].encode(errors="replace")
        for variable, key in values.items()
        if len(key) >= MIN_KEY_CHARS and not _PLACEHOLDER.fullmatch(key)
    }


def api_keys(min_chars: int = MIN_KEY_CHARS) -> tuple[str, ...]:
    """As they are, and as JSON spells them. The longest is first, since one may hold another."""
    return _spellings(key_values(), min_chars)


@lru_cache(maxsize=8)
def _spellings(values: tuple[str, ...], min_chars: int) -> tuple[str, ...]:
    keys = [value for value in values if len(value) >= min_chars]
    escaped = [json.dumps(key)[1:-1] for key in keys]
    spellings = {*keys, *escaped, *(key.replace("/", "\\/") for key in escaped)}
    return tuple(sorted(spellings, key=lambda key: (-len(key), key)))


def key_spans(text: str) -> Iterator[tuple[int, int]]:
    for key in api_keys(_SHORTEST_KEY):
        if key in text and not _PLACEHOLDER.fullmatch(key):
            yield from (found.span() for found in re.finditer(_pattern(key), text))


def without_keys(text: str, min_chars: int = MIN_KEY_CHARS) -> str:
    for key in api_keys(_SHORTEST_KEY):
        if len(key) >= min_chars:
            text = text.replace(key, "[key]")
        elif not (key.isalpha() or key.isdigit()):  # Those may be a reply's own fields or counts.
            text = re.sub(_pattern(key), "[key]", text)
    return text


def _pattern(key: str) -> str:
    return re.escape(key) if len(key) >= MIN_KEY_CHARS else rf"(?<!\w){re.escape(key)}(?!\w)"


def error_without_keys(text: str) -> str:
    """Servers quote the key that they refuse, whole or with its middle starred out."""
    return _PARTLY_SHOWN.sub("[key]", without_keys(text, min_chars=len("EMPTY") + 1))
