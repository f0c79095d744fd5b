"""The ways to read terminal text: without its colours, its escapes and its wrapping."""

import html
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick

Span = tuple[int, int]
_Edit = tuple[int, int, str]
"""A span, and the one character, or none, that it stands for."""

_NESTED_ESCAPES = 4
_NEARBY = 100
_COLOUR = re.compile(
    r"\x1b(?:\[[0-?]{0,40}[@-~]|\(B|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\))"
    r"|\^\[\[[\d;]{0,40}[mK]| \r(?=\S)"  # As `cat -v` shows one, and readline's wrap.
)
_ESCAPE = re.compile(
    r"""'\\''|'"'"'|\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|033|\r?\n|[nrte!-/:-@\[-`{-~])"""
    r"|%[0-7][\da-fA-F]|&(?:quot|amp|#3[49]|#x2[27]);"
)
_ESCAPE_STARTS = BytesAhoCorasick([b"\\", b"%", b"'\\''", b"'\"'", b"&quot;", b"&amp;", b"&#"])
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "e": "\x1b", "033": "\x1b", "\n": "", "\r\n": ""}

_USUAL_WIDTHS = {40, 60, 64, 72, 76, 80, 100, 120, 132, 160, 200}
_NARROWEST = 20
_NEW_LINE = re.compile(r"\s|[-+]?[A-Za-z_][\w.-]{0,60}(?:=[^=\s]|:\s|:$|@[\w.-]+:)|[#$>] |-----")
_CUT_NAME = re.compile(r"""[\s"',{;&?][A-Za-z_-]{1,30}$""")
_WORDS = re.compile(r"[A-Z]?[a-z]{2,}:? [A-Za-z]")
_TOKEN_TAIL = re.compile(r"""(?=[\w+/=-]*?(?:\d|[a-z][A-Z]|=))[\w+/=.-]+(?:["',\\@]|$| [^ ])""")


@dataclass(slots=True)
class Reading:
    text: str
    source: "Reading | None" = None
    places: tuple[int, ...] = ()
    """Where each edit stands in this text."""
    edits: tuple[_Edit, ...] = ()
    ascii: bytes = field(init=False)
    """One byte for each character, for searches that count in bytes."""

    def __post_init__(self) -> None:
        self.ascii = self.text.encode("ascii", "replace").replace(b"\0", b" ")

    def original(self, start: int, end: int) -> Span:
        if self.source is None:
            return start, end
        return self.source.original(self._in_source(start)[0], self._in_source(end - 1)[1])

    def edited(self, edits: Iterable[_Edit]) -> "Reading":
        if not (made := tuple(edits)):
            return self
        pieces, places, position, length = [], [], 0, 0
        for start, end, character in made:
            pieces += [self.text[position:start], character]
            places.append(length + start - position)
            position, length = end, places[-1] + len(character)
        return Reading("".join(pieces) + self.text[position:], self, tuple(places), made)

    def _in_source(self, place: int) -> Span:
        index = bisect_right(self.places, place) - 1
        if index < 0:
            return place, place + 1
        start, end, character = self.edits[index]
        past = place - self.places[index] - len(character)
        return (start, end) if past < 0 else (end + past, end + past + 1)


def readings(text: str) -> list[Reading]:
    """Text may be wrapped and then escaped, or the reverse, so both orders are undone."""
    found = []
    for layer in _layers(Reading(text)):
        found.append(layer)
        if wraps := list(_wraps(layer.text)):
            found += _layers(layer.edited(_without_the_rest(layer.text, wraps)))
    return found


def _layers(reading: Reading) -> Iterator[Reading]:
    for _ in range(_NESTED_ESCAPES + 1):
        text = reading.text
        if "\x1b" in text or "\r" in text or "^[[" in text:
            reading = reading.edited((*m.span(), "") for m in _COLOUR.finditer(text))
        yield reading
        if not (escapes := list(_escapes(reading))):
            return
        reading = reading.edited(_without_the_rest(reading.text, escapes))


def _escapes(reading: Reading) -> Iterator[_Edit]:
    """As `finditer` gives them, which would stop at every quote."""
    done, starts = 0, _ESCAPE_STARTS.find_matches_as_indexes(reading.ascii, overlapping=True)
    for start in sorted([start for _, start, _ in starts]):
        if start >= done and (found := _ESCAPE.match(reading.text, start)):
            done = found.end()
            yield start, done, _meant(found[0])


def _without_the_rest(text: str, edits: Iterable[_Edit]) -> Iterator[_Edit]:
    """Also cuts the lines far from any edit, which an earlier reading has shown already."""
    done = 0
    for edit in edits:
        if edit[0] - done > 2 * _NEARBY:
            start = text.find("\n", done + _NEARBY, edit[0]) if done else 0
            if 0 <= start < (end := text.rfind("\n", done, edit[0] - _NEARBY)):
                yield start, end, "\n"
        yield edit
        done = edit[1]
    if done and (start := text.find("\n", done + _NEARBY)) > 0:
        yield start, len(text), "\n"


@lru_cache(maxsize=1024)
def _meant(escape: str) -> str:
    kind, rest = escape[0], escape[1:]
    if kind == "'":
        return kind
    if kind == "&":
        return html.unescape(escape)
    if kind == "%" or rest[0] in "ux":
        return chr(int(rest.lstrip("ux"), 16))
    return _LETTERS.get(rest, rest)


def _wraps(text: str) -> Iterator[_Edit]:
    """A terminal does not say where it wrapped a line, so the lines' lengths must tell."""
    lines = text.split("\n")
    widths = list(map(len, text.replace("\r\n", "\n").split("\n") if "\r" in text else lines))
    widest, lengths = max(widths), list[int]()
    for index, (earlier, width, later) in enumerate(
        zip([0, *widths], widths, widths[1:], strict=False)
    ):
        repeats = width in (earlier, later)
        if width < _NARROWEST or not (repeats or width == widest or width in _USUAL_WIDTHS):
            continue
        line, after = lines[index], lines[index + 1]
        # Lines that start alike are a list.
        if not later or line[:4] == after[:4]:
            continue
        if width in _USUAL_WIDTHS or (repeats and width == widest):
            goes_on = not _WORDS.match(after)
        else:
            goes_on = bool(_TOKEN_TAIL.match(after.rstrip("\r")))
        if goes_on and (not _NEW_LINE.match(after) or _ends_in_a_name(line[:width], after)):
            lengths = lengths or [0, *accumulate(map(len, lines))]
            yield lengths[index] + index + width, lengths[index + 1] + index + 1, ""


def _ends_in_a_name(line: str, after: str) -> bool:
    return line.endswith((":", "=")) if after[0] == " " else bool(_CUT_NAME.search(line[-31:]))
