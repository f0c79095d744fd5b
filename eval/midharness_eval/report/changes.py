"""The tasks that each online setting won and lost against the base agent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product, takewhile
from typing import Literal, NamedTuple

from midharness.core.ids import digest
from midharness.recipe.recipe import Recipe
from midharness.trajectories.endings import Ending
from midharness_eval.results import load_online_runs

BASE = "base"
# With many runs a task, this bounds the search for the two that are most alike.
RUNS_COMPARED = 16


class Outline(NamedTuple):
    run_id: str
    passed: bool
    commands: list[int]
    """Their hashes."""


@dataclass(frozen=True)
class TaskChange:
    setting: str
    task_id: str
    base: list[Outline] = field(repr=False)
    own: list[Outline] = field(repr=False)

    @property
    def id(self) -> str:
        return digest(self.setting, self.task_id)[:12]

    @property
    def outcome(self) -> Literal["won", "lost", "unchanged"]:
        lead = _passes(self.own) * len(self.base) - _passes(self.base) * len(self.own)
        return "won" if lead > 0 else "lost" if lead < 0 else "unchanged"

    @property
    def counts(self) -> dict[str, int]:
        own = {"passed": _passes(self.own), "runs": len(self.own)}
        return own | {"base_passed": _passes(self.base), "base_runs": len(self.base)}

    def telling_runs(self) -> tuple[str, str, int]:
        """A base run and one of the setting that ended otherwise, and the step where they part.

        They are the two that stay together longest.
        """
        is_won = self.outcome == "won"
        base = [run for run in self.base if run.passed != is_won][:RUNS_COMPARED]
        own = [run for run in self.own if run.passed == is_won][:RUNS_COMPARED]
        pairs = ((a.run_id, b.run_id, _shared_steps(a, b)) for a, b in product(base, own))
        return max(pairs, key=lambda pair: pair[2])


def task_changes(recipe: Recipe, settings: Iterable[str]) -> Iterator[TaskChange]:
    """For each task that a setting and the base agent both ran."""
    others = list(settings)
    if BASE not in others:
        return
    others.remove(BASE)
    base = _outlines(recipe, BASE) if others else {}
    for setting in others:
        for task_id, own in sorted(_outlines(recipe, setting).items()):
            if task_id in base:
                yield TaskChange(setting, task_id, base[task_id], own)


def _outlines(recipe: Recipe, setting: str) -> dict[str, list[Outline]]:
    tasks = defaultdict(list)
    for run in load_online_runs(recipe, setting):
        commands = [hash(step.command) for step in run.steps]
        tasks[run.task_id].append(Outline(run.run_id, Ending.of(run).passed, commands))
    return tasks


def _passes(runs: list[Outline]) -> int:
    return sum(run.passed for run in runs)


def _shared_steps(a: Outline, b: Outline) -> int:
    return sum(takewhile(bool, map(int.__eq__, a.commands, b.commands)))
