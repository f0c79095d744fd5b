"""Folders that hold trajectories of any format, and know more about them than their files do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from midharness.trajectories.formats import data_folder, harbor
from midharness.trajectories.found import Found


@dataclass(frozen=True)
class Container:
    read: Callable[[Path], Found | None]
    """None for a path of another kind."""
    stood_for_by: Callable[[Path], Path] = lambda path: path
    """What to read when the user names this path."""
    covers: Callable[[Path], bool] = lambda _: False
    """Whether a search passes over this path, because it finds the same runs beside it."""


CONTAINERS = (
    Container(harbor.read_trial_folder, stood_for_by=harbor.trial_around),
    Container(data_folder.read_own, covers=data_folder.is_repeated),
)
