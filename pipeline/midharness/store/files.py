"""Reading and writing records. A file appears whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, RootModel

from midharness.core.errors import DataError, first_problem
from midharness.core.json_text import json_lines, line_of, parse_json
from midharness.core.letter_case import in_any_case

R = TypeVar("R", bound=BaseModel)

# Five times the largest run that `import` takes, which leaves room for its candidates.
MAX_RECORD_BYTES = 500_000_000

_REPAIR = "Repair it, or restore the file from a copy."


def parse_record(kind: type[R], content: bytes, path: Path, line: int | None = None) -> R:
    """`line` is the record's place in a file of JSON lines."""
    try:
        return in_any_case(kind.model_validate, parse_json(content))
    except (ValueError, RecursionError) as error:
        cause = first_problem(error) if isinstance(error, ValueError) else "nested too deeply"
        line = line or line_of(error, content)
        place = f"{path}, line {line}," if line else path
        what = "valid" if issubclass(kind, RootModel) else f"a valid {kind.__name__} record"
        raise DataError(f"{place} is not {what} ({cause}). {_REPAIR}") from None


def read_json(path: Path, kind: type[R]) -> R:
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise DataError(f"{path} is over {MAX_RECORD_BYTES // 1_000_000} MB, the limit. {_REPAIR}")
    return parse_record(kind, path.read_bytes(), path)


def read_jsonl(path: Path, kind: type[R]) -> Iterator[R]:
    with path.open("rb") as file:
        for number, _, line in record_lines(file):
            yield parse_record(kind, line, path, number)


def saved_json(path: Path, kind: type[R]) -> R | None:
    """None if there is no such file."""
    return read_json(path, kind) if path.exists() else None


def saved_jsonl(path: Path, kind: type[R]) -> Iterator[R]:
    """Nothing if there is no such file."""
    return read_jsonl(path, kind) if path.exists() else iter(())


def record_lines(file: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """The number, offset and content of each."""
    try:
        yield from json_lines(file, MAX_RECORD_BYTES)
    except ValueError as error:
        raise DataError(f"Cannot read {file.name}: {error}. {_REPAIR}") from None


def write_json(path: Path, record: BaseModel) -> None:
    write_text(path, record.model_dump_json(indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_jsonl(path: Path, records: Iterable[BaseModel]) -> int:
    """Returns the number of records written."""
    count = 0
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as lines:
        for record in records:
            lines.write(record.model_dump_json() + "\n")
            count += 1
    return count


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    former = path.with_name(f".{path.name}.former")
    remove(draft)
    try:
        with writing(path):
            yield draft
            if not draft.is_dir():
                with draft.open("r+b") as written:
                    os.fsync(written.fileno())
            elif path.exists():
                # Deleting takes time, and a kill meanwhile would leave half a folder in place.
                remove(former)
                path.replace(former)
            draft.replace(path)
        remove(former)
    finally:
        remove(draft)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The system reports a full disk without saying where."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def file_hash(path: Path) -> str | None:
    """SHA-256, or None for a missing file."""
    if not path.is_file():
        return None
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the only writer of `path`. The lock ends with the process, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise DataError(
            f"Another midharness process is writing {path}. Run this again when it has ended."
        ) from None
    with held:
        yield
