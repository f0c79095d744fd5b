"""Masking credentials, so that they reach no teacher, corpus or adapter."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from midharness.masking.credentials import credential_spans
from midharness.masking.first_rules import is_distinctive
from midharness.masking.readings import Reading, Span, readings
from midharness.masking.text_cache import cached_by_hash

# Stored with corpora and adapters. Version 1 is in first_rules.py.
MASKING = 2

_MASKED = re.compile(r"\[credential(?: (\d{1,9}))?\]")


class _Found(NamedTuple):
    start: int
    end: int
    values: tuple[str, ...]
    """What the span holds in each reading of the text, the fullest first."""


@dataclass(frozen=True)
class Masker:
    """Replaces each credential by a number, the same one wherever it shows up again in a run."""

    known: Mapping[str, int] = field(default_factory=dict)
    last_number: int = 0

    def learn(self, *texts: str) -> "Masker":
        if not texts:
            return self
        new: dict[str, int] = {}
        # Text that was masked before keeps its numbers.
        taken = [int(number or 0) for text in texts for number in _MASKED.findall(text)]
        last = max([self.last_number, *taken])
        for found in (found for text in texts for found in _credentials(text)):
            number = self.known.get(found.values[0]) or new.get(found.values[0])
            if not number:
                number = last = last + 1
            new |= {v: number for v in found.values if v not in self.known and v not in new}
        return Masker({**self.known, **new}, last) if new or last > self.last_number else self

    def mask(self, text: str) -> str:
        """A credential that was never learnt gets no number, since any might mean another one."""
        # Masking one value can bring another to light, such as by changing a line's length.
        while spans := [*_credentials(text), *self._reused(text)]:
            pieces, position = [], 0
            for start, end, values in _merged(spans):
                number = next(filter(None, map(self.known.get, values)), None)
                label = f"[credential {number}]" if number else "[credential]"
                pieces += [text[position:start], label]
                position = end
            text = "".join(pieces) + text[position:]
        return text

    def _reused(self, text: str) -> Iterable[_Found]:
        if not self.known or not (search := self._search):
            return ()
        return _find(text, lambda r: (m[1:] for m in search.find_matches_as_indexes(r.ascii)))

    @cached_property
    def _search(self) -> BytesAhoCorasick | None:
        distinctive = [Reading(value).ascii for value in self.known if is_distinctive(value)]
        if not distinctive:
            return None
        return BytesAhoCorasick(
            distinctive, MatchKind.LeftmostLongest, Implementation.NoncontiguousNFA
        )


@cached_by_hash
def _credentials(text: str) -> list[_Found]:
    found = list(_find(text, credential_spans))
    return _merged(found) if found else []


def _find(text: str, search: Callable[[Reading], Iterable[Span]]) -> Iterator[_Found]:
    hits = [(reading, *span) for reading in readings(text) for span in search(reading)]
    masked = [label.span() for label in _MASKED.finditer(text)] if hits else []
    for reading, left, right in hits:
        start, end = reading.original(left, right)
        following = bisect_right(masked, start, key=itemgetter(1))
        if left < right and (following == len(masked) or end <= masked[following][0]):
            yield _Found(start, end, (reading.text[left:right],))


def _merged(spans: Iterable[_Found]) -> list[_Found]:
    groups: list[list[_Found]] = []
    ends: list[int] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, len(span.values[0]))):
        if groups and span.start < ends[-1]:
            groups[-1].append(span)
            ends[-1] = max(ends[-1], span.end)
        else:
            groups.append([span])
            ends.append(span.end)
    return [
        _Found(group[0].start, end, tuple(dict.fromkeys(v for span in group for v in span.values)))
        for group, end in zip(groups, ends, strict=True)
    ]
