"""Which tasks train a verifier, and which are held out for analysis."""

from collections.abc import Mapping, Set
from pathlib import Path

from pydantic import RootModel

from midharness.core.ids import digest
from midharness.core.records import Split, Winner
from midharness.store.files import read_json

StoredSplit = RootModel[dict[str, Split]]


def read_split(path: Path) -> dict[str, Split]:
    return read_json(path, StoredSplit).root if path.exists() else {}


def extend_split(
    stored: Mapping[str, Split], winners: Mapping[str, Set[Winner]], share: float, seed: int
) -> dict[str, Split]:
    """Place the new tasks, given the labels that each task has. Stored tasks never move."""
    split = dict(stored)
    new = sorted(winners.keys() - stored.keys(), key=lambda task: digest(seed, task))

    def labels(tasks: list[str]) -> set[Winner]:
        return {winner for task in tasks for winner in winners[task]} - {"TIE"}

    def members(side: Split) -> list[str]:
        return [task for task in winners if split.get(task) == side]

    def take(side: Split, task: str) -> None:
        split[task] = side
        new.remove(task)

    # Balancing needs wins for both A and B, so each side first takes tasks that supply them.
    for side in ("train", "analysis"):
        for _ in ("A", "B"):
            has = labels(members(side))
            best = max(new, key=lambda task: len(labels([task]) - has), default=None)
            is_spare = len(new) > 1 or side == "analysis" or members("analysis")
            if best and (not members(side) or (is_spare and labels([best]) - has)):
                take(side, best)
    for task in new[: max(round(share * len(winners)) - len(members("analysis")), 0)]:
        take("analysis", task)
    return {task: split.get(task, "train") for task in sorted([*split, *new])}
