"""How a run ended, and the one rule for whether it passed."""

from dataclasses import dataclass
from typing import Self

from midharness.core.records import Run
from midharness.trajectories.formats.harbor import NO_TRAJECTORY, OUT_OF_TIME


@dataclass(frozen=True)
class Ending:
    """All that scoring needs of a run."""

    task_id: str
    reward: float | None = None
    crashed: bool = False
    steps: int = 0
    has_trajectory: bool = True

    @classmethod
    def of(cls, run: Run) -> Self:
        crashed = run.error not in (None, OUT_OF_TIME)
        has_trajectory = bool(run.steps) or run.source != NO_TRAJECTORY
        return cls(run.task_id, run.reward, crashed, len(run.steps), has_trajectory)

    @property
    def passed(self) -> bool:
        return self.reward == 1 and self.has_trajectory and not self.crashed
