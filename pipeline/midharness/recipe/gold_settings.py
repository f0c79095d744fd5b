"""The `gold` section of a recipe."""

import re
from typing import Literal

from pydantic import PositiveInt, field_validator

from midharness.core.records import Record


class Gold(Record):
    rollouts: PositiveInt = 8
    """How often the generator tries to finish the task after each candidate."""
    tasks: Literal["all", "analysis"] = "all"
    """Whose states to branch. `analysis` is enough for `eval gold`, and trains nothing."""
    max_states: PositiveInt | None = None
    """Branch only a seeded sample of this many states. A larger one holds every smaller one."""
    ignore: tuple[str, ...] = ()
    """Regular expressions for more output that may differ when a Harbor history is replayed."""

    @field_validator("ignore")
    @classmethod
    def _compiles(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return patterns
