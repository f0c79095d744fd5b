"""From files to JSON values, within limits."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midharness.core.json_text import json_lines, parse_json
from midharness.core.records import LONE_SURROGATE, encodable

# A run that fills a 65,536-token context takes under 1 MB, and nests about 10 deep.
MAX_BYTES = 100_000_000
MAX_DEPTH = 100

_ROWS_AT_ONCE = 16
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


@dataclass(frozen=True)
class Document:
    value: Any
    surrogates_replaced: int


def read_document(path: Path) -> Document:
    if path.stat().st_size > MAX_BYTES:
        limit = f"over {MAX_BYTES // 1_000_000} MB, the limit for one JSON value"
        raise ValueError(f"{limit}. If it holds many runs, save one a line in a .jsonl file")
    return parse_document(path.read_bytes())


def parse_document(content: bytes) -> Document:
    try:
        value = parse_json(content)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    surrogates = count_surrogates(value)
    return Document(encodable(value) if surrogates else value, surrogates)


def numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank."""
    with path.open("rb") as file:
        yield from ((number, line) for number, _, line in json_lines(file, MAX_BYTES))


def parquet_rows(path: Path) -> Iterator[Document]:
    import pyarrow.parquet  # Slow to load, and seldom needed.

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                for row in batch.to_pylist(maps_as_pydicts="strict"):
                    yield Document(_as_written(row), 0)
    except (pyarrow.ArrowException, KeyError) as error:
        raise ValueError(f"not valid Parquet ({error})") from None


def _as_written(value: Any) -> Any:
    """Parquet gives every object the keys of all the others, as nulls. Pandas writes NaN."""
    if isinstance(value, dict):
        return {k: _as_written(v) for k, v in value.items() if v is not None and v == v}
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)


def peek(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one."""
    with suppress(OSError, ValueError):
        if path.is_file() and isinstance(value := read_document(path).value, dict):
            return value
    return {}


def count_surrogates(value: Any, depth: int = 0) -> int:
    """The lone ones. This is the first walk over a value, so it also holds the limit on depth."""
    if isinstance(value, str):
        return 0 if value.isascii() else len(LONE_SURROGATE.findall(value))
    if not isinstance(value, list | dict):
        return 0
    if depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    items = value.values() if isinstance(value, dict) else value
    return sum(count_surrogates(item, depth + 1) for item in items)
