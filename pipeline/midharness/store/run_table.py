"""A file with a line for each run, used like a dict while its records stay on disk."""

import os
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Self

from pydantic import BaseModel

from midharness.core.errors import DataError
from midharness.store.files import R, atomic, parse_record, record_lines, writing


class Named(BaseModel):
    run_id: str


class RunTable(MutableMapping[str, R]):
    """Changes wait in a temporary file until `save`."""

    def __init__(self, path: Path, kind: type[R]) -> None:
        self._path, self._kind = path, kind
        self._lines: dict[str, tuple[IO[bytes], int]] = {}
        self._numbers: dict[str, int] = {}
        self._pending: IO[bytes] | None = None
        self.changed = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._path.exists():
                self._index(stack.enter_context(self._path.open("rb")))
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._path):
            self._open.close()

    def __len__(self) -> int:
        return len(self._lines)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._lines))

    def __contains__(self, run_id: object) -> bool:
        return run_id in self._lines

    def __getitem__(self, run_id: str) -> R:
        return parse_record(self._kind, self._line(run_id), self._path, self._numbers.get(run_id))

    def __setitem__(self, run_id: str, record: R) -> None:
        line = record.model_dump_json().encode() + b"\n"
        if run_id in self and line == self._line(run_id):
            return
        if self._pending is None:
            # Beside the file, because the system's temporary folder may be held in memory.
            self._pending = self._open.enter_context(TemporaryFile(dir=self._path.parent))  # noqa: SIM115
        with writing(self._path):
            self._lines[run_id] = self._pending, self._pending.seek(0, os.SEEK_END)
            self._pending.write(line)
            self._pending.flush()
        self.changed = True

    def __delitem__(self, run_id: str) -> None:
        del self._lines[run_id]
        self.changed = True

    def save(self) -> None:
        """In the order of the ids, whatever order they arrived in."""
        if self.changed:
            with atomic(self._path) as draft, draft.open("wb") as lines:
                lines.writelines(map(self._line, self))

    def _index(self, file: IO[bytes]) -> None:
        for number, offset, line in record_lines(file):
            run_id = parse_record(Named, line, self._path, number).run_id
            if run_id in self:
                raise DataError(
                    f"{self._path} holds two runs named {run_id}, on lines "
                    f"{self._numbers[run_id]} and {number}. Rename or remove one."
                )
            self._lines[run_id], self._numbers[run_id] = (file, offset), number

    def _line(self, run_id: str) -> bytes:
        file, offset = self._lines[run_id]
        file.seek(offset)
        return file.readline().rstrip() + b"\n"
