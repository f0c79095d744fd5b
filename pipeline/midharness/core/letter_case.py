"""Taking `tie` for `TIE`, in any field whose values are enumerated."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

Valid = TypeVar("Valid")


def in_any_case(validate: Callable[[Any], Valid], parsed: Any) -> Valid:
    """Corrects `parsed` in place, and only after it was refused, so clean input pays nothing.

    Each of our enumerated words is all in lower case or all in upper case.
    """
    for case in str.lower, str.upper:
        try:
            return validate(parsed)
        except ValidationError as error:
            if not sum(_respell(parsed, problem, case) for problem in error.errors()):
                raise
    return validate(parsed)


def _respell(parsed: Any, problem: ErrorDetails, case: Callable[[str], str]) -> bool:
    given = problem["input"]
    if problem["type"] != "literal_error" or not isinstance(given, str):
        return False
    for key in problem["loc"]:
        try:
            inner = parsed[key]
        except (LookupError, TypeError):
            continue  # Pydantic also names the member of a union that it tried.
        if inner == given:
            parsed[key] = case(given.strip())
            return True
        parsed = inner
    return False
