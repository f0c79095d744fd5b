"""A bash interpreter over an in-memory file system, with no network."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from bashkit import Bash

HOME = "/work"
OUTPUT_CHARS = 2_000
SILENT = "(no output)"
# With the real time in `ls -l`, no two runs would meet in the same state.
_FILE_TIME = re.compile(r"^([-dl][-rwx]{9} +\d+ )\d{4}-\d\d-\d\d \d\d:\d\d", re.MULTILINE)
_LIMITS: dict[str, Any] = {
    "timeout_seconds": 1,
    "max_commands": 1_000,
    "max_loop_iterations": 1_000,
    "max_memory": 10_000_000,
}


class FileEntry(NamedTuple):
    kind: str
    content: bytes = b""
    executable: bool = False


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str
    exit_code: int

    def observation(self) -> str:
        output = (self.stdout + self.stderr).strip()
        if len(output) > OUTPUT_CHARS:
            output = f"{output[:OUTPUT_CHARS]}\n[{len(output) - OUTPUT_CHARS} more characters]"
        status = f"(exit code {self.exit_code})" if self.exit_code else ""
        return f"{output}\n{status}".strip() or SILENT


@dataclass
class Shell:
    _bash: Bash
    last: Output = Output("", "", 0)

    @classmethod
    def holding(cls, files: Mapping[str, str]) -> Self:
        bash = Bash(cwd=HOME, **_LIMITS)
        for path, content in files.items():
            bash.mkdir(f"{HOME}/{path}".rpartition("/")[0], recursive=True)
            bash.write_file(f"{HOME}/{path}", content)
        return cls(bash)

    def run(self, command: str) -> Output:
        result = self._bash.execute_sync(command)
        self.last = Output(
            _FILE_TIME.sub(r"\g<1>2026-01-01 09:00", result.stdout), result.stderr, result.exit_code
        )
        return self.last

    def fork(self) -> Self:
        return type(self)(Bash.from_snapshot(self._bash.snapshot(), **_LIMITS), self.last)

    def entries(self) -> dict[str, FileEntry]:
        """Everything under the home folder, by relative path."""
        is_there = self._bash.exists(HOME) and self._bash.stat(HOME)["file_type"] == "directory"
        return dict(self._walk("")) if is_there else {}

    def _walk(self, folder: str) -> Iterator[tuple[str, FileEntry]]:
        for child in self._bash.read_dir(f"{HOME}/{folder}"):
            path, metadata = folder + child["name"], child["metadata"]
            kind = metadata["file_type"]
            if kind == "file":
                content = self._bash.fs().read_file(f"{HOME}/{path}").strip()
                yield path, FileEntry(kind, content, bool(metadata["mode"] & 0o100))
            elif kind == "symlink":
                yield path, FileEntry(kind, self._bash.read_link(f"{HOME}/{path}").encode())
            else:
                yield path, FileEntry(kind)
            if kind == "directory":
                yield from self._walk(f"{path}/")
