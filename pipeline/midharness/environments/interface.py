"""What online evaluation needs from a place to run tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from midharness.core.records import Record, Run
from midharness_eval.online.task_labels import TaskLabels
from midharness_eval.results import Tournament


class Attempt(Record):
    run: Run
    tournaments: tuple[Tournament, ...]
    unused: tuple[Tournament, ...] = ()
    """Paid for, though they led to no step of the run."""
    seconds: float | None


@dataclass(frozen=True)
class AttemptedTask:
    task_id: str
    instruction: str
    labels: TaskLabels
    attempts: list[Attempt]


@dataclass(frozen=True)
class Retry:
    name: str
    """Of the run and the round, so that each retry is sampled anew."""
    notes: Mapping[str, str]
    """By a task's instruction, the text to show before it."""


class Arena(Protocol):
    def __call__(self, runs: int, retry: Retry | None = None) -> list[AttemptedTask]:
        """Each task, in a fixed order, with that many attempts. None is ever made twice."""
