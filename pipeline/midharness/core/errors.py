"""Errors for users. Each message gives what was found, why it matters and the next step."""

from json import JSONDecodeError

from pydantic import ValidationError


class MidharnessError(Exception):
    """Shown without a traceback."""


class RecipeError(MidharnessError):
    """A setting is wrong or missing."""


class DataError(MidharnessError):
    """A file is missing, damaged or unusable."""


class ModelError(MidharnessError):
    """A model, adapter or server does not do what is needed."""


def first_problem(error: ValueError) -> str:
    """One line for a parsing error: the field and what is wrong with it, never its content."""
    if isinstance(error, JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    if isinstance(error, UnicodeDecodeError):
        return f"not {error.encoding.upper()} text"
    if not isinstance(error, ValidationError):
        return str(error)
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
