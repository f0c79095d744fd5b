"""Attempts at the bundled tasks."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property

from midharness.core.concurrency import map_with_bar
from midharness.core.errors import ModelError
from midharness.core.ids import digest
from midharness.core.records import Run, State
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.branching import oracle
from midharness.environments.embedded.families import TASKS_VERSION
from midharness.environments.embedded.tasks import Task
from midharness.environments.interface import Attempt, AttemptedTask, Retry
from midharness.judging.mechanisms.tournament import Selection, first_runnable, majority
from midharness.llm.generator import open_generator
from midharness.llm.metering import Metered
from midharness.llm.model import Model, PromptTooLong
from midharness.recipe.eval_settings import OnlineSetting
from midharness.recipe.gold_settings import Gold
from midharness.recipe.recipe import Recipe
from midharness.store.journal import Journal
from midharness.verifier.choosing import Verifier
from midharness.verifier.opening import open_verifier, shared_model
from midharness.verifier.outages import verifier_outage
from midharness_eval.online.task_labels import bundled_labels
from midharness_eval.results import Tournament


@dataclass(frozen=True)
class _Plan:
    task: Task
    run_id: str
    seed: object
    notes: str


@dataclass(frozen=True)
class EmbeddedArena:
    recipe: Recipe
    setting: OnlineSetting
    identity: object
    """Whatever shapes an attempt. Settings that agree in it share their attempts."""
    tasks: Sequence[Task]

    def __call__(self, runs: int, retry: Retry | None = None) -> list[AttemptedTask]:
        plans = [[self._plan(task, n, retry) for n in range(runs)] for task in self.tasks]
        folder = self.recipe.data.eval_work / f"{self.setting.chooser}-{self._tag}"
        own = self.recipe.model_copy(update={"data_dir": folder, "round": 1})
        sampling = self.recipe if self.recipe.eval.reuse_samples else own
        with Journal(folder / "attempts.jsonl", Attempt) as journal:
            done = {attempt.run.run_id: attempt for attempt in journal}
            if waiting := [plan for row in plans for plan in row if plan.run_id not in done]:
                new = asyncio.run(self._play(waiting, sampling, journal))
                done |= {attempt.run.run_id: attempt for attempt in new}
        return [
            AttemptedTask(
                task.task_id,
                task.instruction,
                bundled_labels(task.task_id),
                [done[plan.run_id] for plan in row],
            )
            for task, row in zip(self.tasks, plans, strict=True)
        ]

    @cached_property
    def _tag(self) -> str:
        return digest(self.identity, TASKS_VERSION, self.recipe.eval.reuse_samples)[:8]

    def _plan(self, task: Task, number: int, retry: Retry | None) -> _Plan:
        seed, name = self.recipe.seed, f"{task.task_id}__{self._tag}"
        if retry is None:
            return _Plan(task, f"{name}-{number}", (seed, number), "")
        notes = retry.notes[task.instruction]
        return _Plan(task, f"{name}-{retry.name}-{digest(notes)[:6]}", (seed, retry.name), notes)

    async def _play(
        self, plans: Sequence[_Plan], sampling: Recipe, journal: Journal[Attempt]
    ) -> list[Attempt]:
        recipe, verifier = self.recipe, None
        async with AsyncExitStack() as stack:
            if self.setting.verifier:
                verifier = await stack.enter_async_context(open_verifier(recipe))
            local = shared_model(recipe, verifier) if verifier else None
            generator = await stack.enter_async_context(open_generator(sampling, local))

            async def play(plan: _Plan) -> Attempt:
                attempt = await self._attempt(plan, generator, verifier)
                journal.append(attempt)
                return attempt

            doing = f"running {self.setting.name}"
            return await map_with_bar(doing, play, plans, recipe.generator.concurrency)

    async def _attempt(self, plan: _Plan, generator: Model, verifier: Verifier | None) -> Attempt:
        meter, task, steps = Metered(generator), plan.task, list[Tournament]()

        async def choose(state: State, candidates: Sequence[str | None]) -> int:
            selection = await self._select(verifier, generator, task, state, candidates)
            usage, longest = meter.take_usage()
            steps.append(
                Tournament(
                    run_id=plan.run_id,
                    step=len(steps),
                    candidates=tuple(candidates),
                    chosen=selection.chosen,
                    fallback=selection.fallback,
                    calls=selection.calls,
                    generator_usage=usage,
                    longest_candidate=longest,
                )
            )
            return selection.chosen

        settings = self.recipe.generator
        first_draw = self.recipe.verifier.first_draw(settings.n) if verifier else None
        agent = Agent(meter, settings, settings.n, choose, plan.notes, first_draw)
        try:
            run = await agent.run(task, plan.run_id, plan.seed)
        except PromptTooLong:
            about = {"run_id": plan.run_id, "task_id": task.task_id, "task": task.instruction}
            run = Run.model_validate(
                {**about, "steps": (), "source": "embedded", "error": "PromptTooLong"}
            )
            return Attempt(run=run, tournaments=(), unused=tuple(steps), seconds=meter.seconds)
        return Attempt(run=run, tournaments=tuple(steps), seconds=meter.seconds)

    async def _select(
        self,
        verifier: Verifier | None,
        generator: Model,
        task: Task,
        state: State,
        candidates: Sequence[str | None],
    ) -> Selection:
        recipe = self.recipe
        if self.setting.chooser == "oracle":
            agent, gold = Agent(generator, recipe.generator, n=1), recipe.gold or Gold()
            chosen = await oracle(agent, task, state, candidates, gold.rollouts, recipe.seed)
            return Selection(chosen, {})
        if verifier is None:
            is_vote = self.setting.chooser == "majority"
            return majority(candidates) if is_vote else first_runnable(candidates)
        selection = await verifier.choose(state, candidates, recipe.seed)
        if cause := verifier_outage(selection.calls, selection.fallback):
            raise ModelError(f"{cause} Finished runs are kept, and this one is not scored.")
        return selection
