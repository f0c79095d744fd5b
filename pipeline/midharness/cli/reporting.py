"""How logs and errors reach the person at the terminal."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import cast

from midharness.cli.summary import printable
from midharness.core.api_keys import without_keys
from midharness.core.errors import MidharnessError

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
# What torch.save says in their place.
_TORCH_WRITE_FAILED = ("PytorchStreamWriter failed writing", "unexpected pos ")
_KEPT = "Finished work is kept: {}, then run the command again."


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")


def _say(text: str, style: str) -> None:
    from midharness.core.progress import console

    console.print(printable(without_keys(text)), style=style, soft_wrap=True)


@contextmanager
def user_facing() -> Iterator[None]:
    for stream in sys.stdout, sys.stderr:
        # Whatever the locale: escapes in place of its missing characters would break `--json`.
        if stream.encoding != "utf-8":
            cast(TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    for name in "midharness", "midharness_eval":
        log = logging.getLogger(name)
        log.setLevel(logging.INFO)
        log.handlers, log.propagate = [_ConsoleHandler()], False
    try:
        yield
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        _say(f"Error: {message}", "red")
        sys.exit(1)


def _explained(error: BaseException) -> str | None:
    """None for a fault of ours, which keeps its traceback."""
    if isinstance(error, MidharnessError):
        return str(error)
    if isinstance(error, BaseExceptionGroup):
        return _explained(error.exceptions[0])
    # Libraries written in Rust or C++ raise their own types for a failed write.
    cause = next((words for words in _NO_ROOM if words in str(error)), None)
    if cause or any(words in str(error) for words in _TORCH_WRITE_FAILED):
        what = getattr(error, "filename", None) or "a file"
        cause = cause or "The disk is probably full"
        return f"Could not write {what}: {cause}. {_KEPT.format('make room')}"
    return f"{error}. {_KEPT.format('fix this')}" if isinstance(error, OSError) else None
