"""Masking credentials, so that they reach no teacher, corpus or adapter."""

import re
from dataclasses import dataclass
from functools import lru_cache

from midharness.judging.credentials import credential_spans

# Stored with corpora and adapters. Version 1 is in first_masking.py.
MASKING = 2

# A dump of thousands of tokens is masked where it stands. Only this many are sought elsewhere.
_FOLLOWED = 200


@dataclass(frozen=True)
class Masker:
    """Replaces each credential by a number, the same one wherever it shows up again in a run."""

    known: tuple[str, ...] = ()

    def learn(self, *texts: str) -> "Masker":
        found = [text[start:end] for text in texts for start, end in credential_spans(text)]
        return Masker(tuple(dict.fromkeys((*self.known, *found)))) if found else self

    def mask(self, text: str) -> str:
        """`text` must have been learnt."""
        if not self.known:
            return text
        numbers, reused = _index(self.known)
        spans = [*credential_spans(text), *(match.span() for match in reused.finditer(text))]
        pieces, position = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= position:
                pieces += [text[position:start], f"[credential {numbers[text[start:end]]}]"]
            position = max(position, end)
        return "".join(pieces) + text[position:]


@lru_cache(maxsize=64)
def _index(known: tuple[str, ...]) -> tuple[dict[str, int], re.Pattern[str]]:
    # A value such as "postgres" is masked where it is assigned, but elsewhere it is just a word.
    distinctive = [
        value for value in known if len(value) >= 16 or (len(value) >= 7 and not value.isalpha())
    ][:_FOLLOWED]
    reused = "|".join(map(re.escape, sorted(distinctive, key=len, reverse=True))) or "(?!)"
    return {value: number for number, value in enumerate(known, start=1)}, re.compile(reused)
