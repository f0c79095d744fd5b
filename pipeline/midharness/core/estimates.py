"""A measured figure with its interval."""

from midharness.core.records import Record

MIN_TASKS = 5  # Ours. Fewer say little about other tasks.


class Estimate(Record):
    """With a 95% interval from resampling tasks, unless there is too little data for one."""

    mean: float
    low: float | None = None
    high: float | None = None
