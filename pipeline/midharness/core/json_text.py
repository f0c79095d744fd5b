"""JSON as people save it, and where in it a mistake stands."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from pydantic import ValidationError

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[][{},]|[^][{},"\s]++')


class DuplicateKey(json.JSONDecodeError):
    """Readers disagree on which value counts, so neither does."""


class _Repeated(Exception):
    pass


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(members)
    if len(found) < len(members):
        raise _Repeated
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse_json(content: bytes) -> Any:
    """Raises ValueError, or RecursionError for nesting that Python cannot follow."""
    text = _decoded(content)
    try:
        return _DECODER.decode(text)
    except _Repeated:
        keys, start = next((keys, start) for keys, start, repeated in _values(text) if repeated)
        raise DuplicateKey(f"duplicate key {str(keys[-1])[:40]!r}", text, start) from None


def json_lines(file: IO[bytes], max_bytes: int) -> Iterator[tuple[int, int, bytes]]:
    """The number, offset and content of each line that is not blank.

    Bytes split at \\n alone; text would also split at U+0085 and U+2028 inside a record.
    """
    end = 0
    for number, line in enumerate(iter(partial(file.readline, max_bytes + 1), b""), start=1):
        if len(line) > max_bytes:
            raise ValueError(f"line {number} is over {max_bytes // 1_000_000} MB, the limit")
        if number == 1 and line.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            raise ValueError("it is saved as UTF-16, and JSON lines must be UTF-8")
        end += len(line)
        # Files that were joined have a byte order mark at each seam.
        line = line.removeprefix(BOM_UTF8)
        if line and not line.isspace():
            yield number, end - len(line), line


def line_of(error: BaseException, content: bytes) -> int | None:
    """Where parsing or validating `content` failed. A missing field is at its object."""
    if isinstance(error, json.JSONDecodeError):
        return error.lineno
    if isinstance(error, UnicodeDecodeError):
        return content.count(b"\n", 0, error.start) + 1
    if not isinstance(error, ValidationError):
        return None
    wanted, text = list(error.errors()[0]["loc"]), _decoded(content)
    nearest = None
    for keys, start, _ in _values(text):
        if keys and keys == wanted[: len(keys)]:
            nearest = start
    return None if nearest is None else text.count("\n", 0, nearest) + 1


def _decoded(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), "surrogatepass")


@dataclass
class _Open:
    is_list: bool
    keys: set[str] = field(default_factory=set)


def _values(text: str) -> Iterator[tuple[list[str | int], int, bool]]:
    """Each value's path, where it or its key starts, and whether its object had that key before."""
    path: list[Any] = []
    opened: list[_Open] = []
    for token in _TOKEN.finditer(text):
        sign = text[token.start()]
        if token[2] and opened:
            path[-1] = key = json.loads(token[1])
            yield path, token.start(), key in opened[-1].keys
            opened[-1].keys.add(key)
        elif sign in "]}":
            del path[-1:], opened[-1:]
        elif sign != ",":
            if opened and opened[-1].is_list:
                path[-1] += 1
                yield path, token.start(), False
            if sign in "[{":
                opened.append(_Open(sign == "["))
                path.append(-1)
