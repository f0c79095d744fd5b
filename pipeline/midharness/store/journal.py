"""An append-only file for answers that cost time or money. It survives a kill at any moment."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Generic, Self

from midharness.core.json_text import parse_json
from midharness.store.files import R, exclusive, parse_record, record_lines, writing

log = logging.getLogger(__name__)

# A written line survives a kill. Syncing also guards it against a power cut, but is slow.
SYNC_SECONDS = 1.0


class Journal(Generic[R]):
    """JSON lines. Anyone may read them; `with journal:` makes this process their only writer."""

    def __init__(self, path: Path, kind: type[R]) -> None:
        self.path = path
        self._kind = kind
        self._synced_at = 0.0

    def __iter__(self) -> Iterator[R]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, _, line in record_lines(file):
                if line.endswith(b"\n") or _is_whole(line):
                    yield parse_record(self._kind, line, self.path, number)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(exclusive(self.path))
            self._file = stack.enter_context(self.path.open("a+b", buffering=0))
            self._end_last_line()
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._open, writing(self.path):
            os.fsync(self._file.fileno())

    def append(self, record: R) -> None:
        self._write(record.model_dump_json().encode() + b"\n")

    def _write(self, content: bytes) -> None:
        """All of it or none: once a full disk has room again, later entries would bury a part."""
        size = self._file.seek(0, os.SEEK_END)
        with writing(self.path):
            try:
                while content:
                    content = content[self._file.write(content) :]
            except OSError:
                self._file.truncate(size)
                raise
            if time.monotonic() - self._synced_at > SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()

    def _end_last_line(self) -> None:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(size - 1, 0))
        if self._file.read() in (b"", b"\n"):
            return
        with self.path.open("rb") as file:
            last = deque(record_lines(file), maxlen=1)
        for _, offset, line in last:
            if not (line.endswith(b"\n") or _is_whole(line)):
                self._file.truncate(offset)
                log.warning("The last entry of %s was cut short, and will be redone.", self.path)
                return
        self._write(b"\n")


def _is_whole(line: bytes) -> bool:
    """An editor may drop the last line break, and no part of an entry is valid JSON."""
    try:
        parse_json(line)
    except (ValueError, RecursionError):
        return False
    return True
