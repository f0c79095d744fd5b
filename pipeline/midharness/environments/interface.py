"""What collecting, branching and online evaluation need from a place to run tasks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from midharness.core.readiness import Check
from midharness.core.records import Record, Run, State, Text
from midharness.environments.task_labels import TaskLabels
from midharness.judging.calls import Call, Usage
from midharness.judging.gold import Branch, BranchedState
from midharness.llm.sources import sampling_identity
from midharness.recipe.gold_settings import Gold
from midharness.recipe.specs import GeneratorSpec, TaskSet, VerifierSpec
from midharness.store.stage import Counts
from midharness.trajectories.records import Transcript
from midharness.verifier.identity import verifier_identity


@dataclass(frozen=True)
class Player:
    """A generator, and the way in which each step's candidate is chosen."""

    generator: GeneratorSpec
    chooser: str = "first-runnable"
    verifier: VerifierSpec | None = None
    rollouts: int = 0
    """For the oracle."""

    def identity(self) -> dict[str, object]:
        """Whatever shapes one attempt. Players that agree in it share their attempts."""
        own = {"rollouts": self.rollouts} if self.chooser == "oracle" else {}
        choosing = verifier_identity(self.verifier) if self.verifier else own
        return {**sampling_identity(self.generator), "chooser": self.chooser, **choosing}


class Tournament(Record):
    """How one step's command was chosen."""

    run_id: Text
    step: int
    candidates: tuple[Text | None, ...]
    chosen: int
    fallback: str | None = None
    calls: tuple[Call, ...] = ()
    """The verifier's comparisons and replies."""
    generator_usage: Usage = Usage()
    """The prompt once, and the output of all candidates."""
    longest_candidate: int | None = None
    """In tokens."""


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


@dataclass(frozen=True)
class Attempts:
    tasks: list[AttemptedTask]
    """In a fixed order."""
    transcripts: Sequence[Transcript] = ()
    counts: Counts = field(default_factory=dict)


@dataclass(frozen=True)
class Fork:
    """A state to branch at, with the first run and step that came to it."""

    state: State
    run_id: str
    step: int
    commands: tuple[str, ...] = ()

    def branched(self, branches: Iterable[Branch]) -> BranchedState:
        return BranchedState(
            state_id=self.state.state_id, task_id=self.state.task_id, branches=tuple(branches)
        )

    def dropped(self, cause: str, detail: str) -> BranchedState:
        return BranchedState(
            state_id=self.state.state_id, task_id=self.state.task_id, dropped=cause, detail=detail
        )


class Environment(Protocol):
    """One set of tasks in one place. Making it does no work."""

    def __init__(self, tasks: TaskSet) -> None: ...

    @staticmethod
    def takes(tasks: TaskSet) -> bool: ...

    @property
    def shows_transcripts(self) -> bool:
        """Whether its runs can be resampled."""

    def require_chooser(self, chooser: str) -> None: ...

    def collection(self, player: Player, runs: int) -> dict[str, object]:
        """Whatever shapes the runs that it collects."""

    def selection(self) -> dict[str, object]:
        """Whatever decides which tasks are evaluated, and how they are run."""

    def branching(self, generator: GeneratorSpec) -> dict[str, object]:
        """Whatever shapes a rollout."""

    def attempt(self, player: Player, runs: int, retry: Retry | None = None) -> Attempts:
        """Each task that many times. No attempt is ever made twice."""

    def branch(
        self, generator: GeneratorSpec, forks: Sequence[Fork], gold: Gold
    ) -> tuple[list[BranchedState], Counts]: ...

    async def checks(self, generator: GeneratorSpec) -> list[Check]: ...
