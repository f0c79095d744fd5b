"""How a run ended, and the one rule for whether it passed."""

from dataclasses import dataclass
from typing import Self

from midharness.core.records import Run
from midharness.trajectories.formats.harbor import OUT_OF_TIME
from midharness.trajectories.instructions import names_a_submit_command
from midharness.trajectories.text_commands import TASK_COMPLETE


@dataclass(frozen=True)
class Ending:
    """All that scoring needs of a run."""

    task_id: str
    reward: float | None = None
    crashed: bool = False
    steps: int = 0
    shell_calls: int = 0
    """The steps, without the one that marks the task as complete."""

    @classmethod
    def of(cls, run: Run) -> Self:
        crashed = run.error not in (None, OUT_OF_TIME)
        commands = (step.command for step in run.steps)
        calls = sum(not (c == TASK_COMPLETE or names_a_submit_command(c)) for c in commands)
        return cls(run.task_id, run.reward, crashed, len(run.steps), calls)

    @property
    def passed(self) -> bool:
        """However the run ended (paper, B.1)."""
        return self.reward == 1
