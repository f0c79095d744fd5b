"""The `gold` section of a recipe."""

from pydantic import PositiveInt

from midharness.core.records import Record


class Gold(Record):
    rollouts: PositiveInt = 8
    """How often the generator tries to finish the task after each candidate."""
