"""Naming what could not be read, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path

from pydantic import ValidationError

from midharness.core.errors import DataError, first_problem
from midharness.core.json_text import DuplicateKey, line_of

NOT_A_TRAJECTORY = "not a trajectory in any known format"


class Unreadable(DataError):
    def __init__(self, place: Path | str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")
        self.place, self.cause = str(place), cause


@contextmanager
def reading(place: Path | str) -> Iterator[None]:
    """`place` is a whole file, or the name of a part of one."""
    try:
        yield
    except OSError as error:
        raise Unreadable(place, error.strerror or str(error)) from None
    except ValueError as error:
        cause = first_problem(error)
        if isinstance(error, JSONDecodeError) and not isinstance(error, DuplicateKey):
            cause = f"not valid JSON ({cause})"
        has_line = isinstance(error, JSONDecodeError | UnicodeDecodeError | ValidationError)
        if has_line and isinstance(place, Path) and place.is_file():
            line = line_of(error, place.read_bytes())
            cause = f"line {line}: {cause}" if line else cause
        raise Unreadable(place, cause) from None
