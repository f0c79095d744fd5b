"""What a search of files gives: runs, and in the place of others the reason why not."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from midharness.core.records import Run
from midharness.trajectories.failures import Unreadable
from midharness.trajectories.records import Recording

Found = Iterator[Recording | Unreadable]

_SIDE = "+side"


class Untrainable(Unreadable):
    """Lost to training, but no lost attempt at a task. Scores count its `runs` in its place."""

    def __init__(self, place: Path | str, cause: str, runs: Sequence[Recording] = ()) -> None:
        super().__init__(place, cause)
        self.runs = runs


def as_side_run(found: Recording, **fields: object) -> Recording:
    """A trajectory beside the one that holds the reward, such as a subagent's."""
    source = found.run.source.removesuffix(_SIDE) + _SIDE
    return found.described(source=source, reward=None, **fields)


def is_side_run(run: Run) -> bool:
    return run.source.endswith(_SIDE)
