"""From attempts to the runs that are scored: as they are, the best of T, or refined."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from midharness.core.concurrency import map_with_bar
from midharness.environments.interface import Arena, Attempt, AttemptedTask, Retry
from midharness.judging.calls import Call
from midharness.llm.generator import open_generator
from midharness.llm.metering import Metered
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.recipe import Recipe
from midharness_eval.online import cost
from midharness_eval.online.cost import RunCost
from midharness_eval.online.task_labels import TaskLabels
from midharness_eval.online.whole_runs import RunReader, notes_from
from midharness_eval.results import RunChoice, Summary

Item = TypeVar("Item")
Reading = TypeVar("Reading")


@dataclass
class Experiment:
    """One setting, once it is `run`."""

    recipe: Recipe
    arena: Arena
    scored: list[tuple[Attempt, RunCost]] = field(default_factory=list)
    """Each with all that was spent on the way to it."""
    between_runs: list[RunChoice | Summary] = field(default_factory=list)
    labels: dict[str, TaskLabels] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def run(self, setting: OnlineSetting) -> None:
        runs = self.recipe.eval.runs
        tasks = self.arena(setting.best_of or runs)
        self.labels = {task.task_id: task.labels for task in tasks}
        if setting.best_of:
            self._best_of(tasks)
            return
        for number in range(runs):
            latest = [(t.attempts[number], self._account(t.attempts[number])) for t in tasks]
            for round_number in range(1, setting.refine_rounds + 1):
                latest = self._refine(tasks, latest, f"{number}-refine{round_number}")
            self.scored += latest

    def _best_of(self, tasks: Sequence[AttemptedTask]) -> None:
        choices = self._read("comparing runs", RunReader.choose, tasks)
        for task, (choice, seconds) in zip(tasks, choices, strict=True):
            sources = cost.side_by_side(list(map(self._account, task.attempts)))
            judging = cost.of_calls(choice.calls, cost.generator_price(self.recipe))
            self.scored.append((task.attempts[choice.chosen], sources + judging.lasting(seconds)))
            self.between_runs.append(choice)
            self._count(choice.calls, choice.fallback)

    def _refine(
        self, tasks: Sequence[AttemptedTask], latest: Sequence[tuple[Attempt, RunCost]], name: str
    ) -> list[tuple[Attempt, RunCost]]:
        last_runs = [(task, last.run) for task, (last, _) in zip(tasks, latest, strict=True)]
        read = self._read("summarising", lambda reader, run: reader.summarise(*run), last_runs)
        notes = {t.instruction: notes_from(s) for t, (s, _) in zip(tasks, read, strict=True)}
        retried, price = self.arena(1, Retry(name, notes)), cost.generator_price(self.recipe)
        refined = []
        for task, (_, before), (summary, seconds) in zip(retried, latest, read, strict=True):
            summarising = cost.of_generation(summary.usage, price).lasting(seconds)
            (attempt,) = task.attempts
            refined.append((attempt, before + summarising + self._account(attempt)))
            self.between_runs.append(summary)
            self.counts.update(summaries=1, imperfect_summaries=int(summary.problem is not None))
        return refined

    def _account(self, attempt: Attempt) -> RunCost:
        """Counts the attempt, and returns its cost."""
        steps = [*attempt.tournaments, *attempt.unused]
        self.counts.update(attempts=1, steps=len(steps), unused_steps=len(attempt.unused))
        for step in steps:
            self._count(step.calls, step.fallback)
        return cost.of_steps(steps, self.recipe).lasting(attempt.seconds)

    def _count(self, calls: Sequence[Call], fallback: str | None) -> None:
        asked = [call for call in calls if call.stage != "warm-up"]
        self.counts.update(
            verifier_calls=len(asked),
            invalid_replies=sum(call.failure is not None for call in asked),
            fallbacks=int(bool(fallback and asked)),
            nothing_to_choose=int(bool(fallback and not asked)),
        )

    def _read(
        self,
        doing: str,
        read: Callable[[RunReader, Item], Awaitable[Reading]],
        items: Sequence[Item],
    ) -> list[tuple[Reading, float | None]]:
        """Each reading with its seconds. The generator saves its answers, so this resumes too."""

        async def read_all() -> list[tuple[Reading, float | None]]:
            async with open_generator(self.recipe) as generator:

                async def timed(item: Item) -> tuple[Reading, float | None]:
                    meter = Metered(generator)
                    return await read(RunReader(self.recipe, meter), item), meter.seconds

                return await map_with_bar(doing, timed, items, self.recipe.generator.concurrency)

        return asyncio.run(read_all())
