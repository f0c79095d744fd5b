"""From attempts to the runs that are scored: as they are, the best of T, or refined."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from midharness.core.concurrency import Item, Result, map_with_bar
from midharness.core.errors import RecipeError
from midharness.environments.interface import Attempt, AttemptedTask, Environment, Player, Retry
from midharness.environments.task_labels import TaskLabels
from midharness.judging.calls import Call
from midharness.llm.generator import open_generator
from midharness.llm.metering import Metered
from midharness.recipe.eval_settings import OnlineSetting
from midharness_eval.online import cost
from midharness_eval.online.cost import RunCost
from midharness_eval.online.whole_runs import RunReader, RunReading, notes_from
from midharness_eval.results import RunChoice, Summary


@dataclass
class Experiment:
    """One setting, once it is `run`."""

    environment: Environment
    player: Player
    reading: RunReading
    prices: cost.Prices
    scored: list[tuple[Attempt, RunCost]] = field(default_factory=list)
    """Each with all that was spent on the way to it."""
    between_runs: list[RunChoice | Summary] = field(default_factory=list)
    labels: dict[str, TaskLabels] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def run(self, setting: OnlineSetting, runs: int) -> None:
        tasks = self._attempt(setting.best_of or runs)
        if setting.refine_rounds and len({t.instruction for t in tasks} - {""}) < len(tasks):
            raise RecipeError(
                "Some of these tasks have no instruction of their own, so Sequential Refine cannot "
                "hand each its summary. List them in eval.harbor.exclude."
            )
        self.labels = {task.task_id: task.labels for task in tasks}
        if setting.best_of:
            self._best_of(tasks)
            return
        for number in range(runs):
            latest = [(t.attempts[number], self._account(t.attempts[number])) for t in tasks]
            for number_of_retry in range(1, setting.refine_rounds + 1):
                latest = self._refine(tasks, latest, f"{number}-refine{number_of_retry}")
            self.scored += latest

    def _attempt(self, runs: int, retry: Retry | None = None) -> list[AttemptedTask]:
        attempts = self.environment.attempt(self.player, runs, retry)
        if retried := attempts.counts.get("trials_retried"):
            self.counts["trials_retried"] += int(retried)
        if left_out := attempts.counts.get("security_tasks_left_out"):
            self.counts["security_tasks_left_out"] = int(left_out)
        return attempts.tasks

    def _best_of(self, tasks: Sequence[AttemptedTask]) -> None:
        choices = self._read("comparing runs", RunReader.choose, tasks)
        for task, (choice, seconds) in zip(tasks, choices, strict=True):
            sources = cost.side_by_side(list(map(self._account, task.attempts)))
            judging = cost.of_calls(choice.calls, self.prices.generator)
            self.scored.append((task.attempts[choice.chosen], sources + judging.lasting(seconds)))
            self.between_runs.append(choice)
            self._count(choice.calls, choice.fallback)

    def _refine(
        self, tasks: Sequence[AttemptedTask], latest: Sequence[tuple[Attempt, RunCost]], name: str
    ) -> list[tuple[Attempt, RunCost]]:
        last_runs = [(task, last.run) for task, (last, _) in zip(tasks, latest, strict=True)]
        read = self._read("summarising", lambda reader, run: reader.summarise(*run), last_runs)
        notes = {t.instruction: notes_from(s) for t, (s, _) in zip(tasks, read, strict=True)}
        retried = self._attempt(1, Retry(name, notes))
        refined = []
        for task, (_, before), (summary, seconds) in zip(retried, latest, read, strict=True):
            summarising = cost.of_generation(summary.usage, self.prices.generator).lasting(seconds)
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
        return cost.of_steps(steps, self.prices).lasting(attempt.seconds)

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
        read: Callable[[RunReader, Item], Awaitable[Result]],
        items: Sequence[Item],
    ) -> list[tuple[Result, float | None]]:
        """Each reading with its seconds. The generator saves its answers, so this resumes too."""
        spec = self.player.generator

        async def read_all() -> list[tuple[Result, float | None]]:
            async with open_generator(spec) as generator:

                async def timed(item: Item) -> tuple[Result, float | None]:
                    meter = Metered(generator)
                    return await read(RunReader(self.reading, meter), item), meter.seconds

                return await map_with_bar(doing, timed, items, spec.settings.concurrency)

        return asyncio.run(read_all())
