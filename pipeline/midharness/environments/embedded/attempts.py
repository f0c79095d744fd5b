"""Attempts at the bundled tasks."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from midharness.core.concurrency import map_with_bar
from midharness.core.errors import ModelError
from midharness.core.ids import digest
from midharness.core.records import Run, State
from midharness.environments.embedded.agent import Agent
from midharness.environments.embedded.branching import oracle
from midharness.environments.embedded.tasks import Task
from midharness.environments.interface import Attempt, AttemptedTask, Player, Retry, Tournament
from midharness.environments.task_labels import bundled_labels
from midharness.judging.mechanisms.tournament import Selection, first_runnable, majority
from midharness.llm.generator import open_generator
from midharness.llm.metering import Metered
from midharness.llm.model import Model, PromptTooLong
from midharness.store.journal import Journal
from midharness.verifier.choosing import Verifier
from midharness.verifier.outages import verifier_outage


@dataclass(frozen=True)
class _Start:
    task: Task
    run_id: str
    seed: object
    notes: str


@dataclass(frozen=True)
class Arena:
    player: Player
    tag: str
    """Names the player in the ids of its runs."""
    folder: Path | None
    """Where finished attempts are kept."""

    def attempt(self, tasks: Sequence[Task], runs: int, retry: Retry | None) -> list[AttemptedTask]:
        plans = [[self._plan(task, n, retry) for n in range(runs)] for task in tasks]
        kept = Journal(self.folder / "attempts.jsonl", Attempt) if self.folder else nullcontext()
        with kept as journal:
            done = {attempt.run.run_id: attempt for attempt in journal or ()}
            if waiting := [plan for row in plans for plan in row if plan.run_id not in done]:
                new = asyncio.run(self._play(waiting, journal))
                done |= {attempt.run.run_id: attempt for attempt in new}
        return [
            AttemptedTask(
                task.task_id,
                task.instruction,
                bundled_labels(task.task_id),
                [done[plan.run_id] for plan in row],
            )
            for task, row in zip(tasks, plans, strict=True)
        ]

    def _plan(self, task: Task, number: int, retry: Retry | None) -> _Start:
        seed, name = self.player.generator.seed, f"{task.task_id}__{self.tag}"
        if retry is None:
            return _Start(task, f"{name}-{number}", (seed, number), "")
        notes = retry.notes[task.instruction]
        return _Start(task, f"{name}-{retry.name}-{digest(notes)[:6]}", (seed, retry.name), notes)

    async def _play(
        self, plans: Sequence[_Start], journal: Journal[Attempt] | None
    ) -> list[Attempt]:
        spec, verifier, local = self.player.generator, None, None
        async with AsyncExitStack() as stack:
            if self.player.verifier:
                # It imports the servers' libraries, which a player without a verifier is spared.
                from midharness.verifier.opening import open_verifier, shared_model

                verifier = await stack.enter_async_context(open_verifier(self.player.verifier))
                local = shared_model(spec, verifier)
            generator = await stack.enter_async_context(open_generator(spec, local))

            async def play(plan: _Start) -> Attempt:
                attempt = await self._attempt(plan, generator, verifier)
                if journal:
                    journal.append(attempt)
                return attempt

            doing = f"running {self.player.chooser}"
            return await map_with_bar(doing, play, plans, spec.settings.concurrency)

    async def _attempt(self, plan: _Start, generator: Model, verifier: Verifier | None) -> Attempt:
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

        settings = self.player.generator.settings
        first_draw = verifier.settings.first_draw(settings.n) if verifier else None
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
        spec = self.player.generator
        if self.player.chooser == "oracle":
            agent = Agent(generator, spec.settings, n=1)
            chosen = await oracle(agent, task, state, candidates, self.player.rollouts, spec.seed)
            return Selection(chosen, {})
        if verifier is None:
            is_vote = self.player.chooser == "majority"
            return majority(candidates) if is_vote else first_runnable(candidates)
        selection = await verifier.choose(state, candidates, spec.seed)
        if cause := verifier_outage(selection.calls, selection.fallback):
            raise ModelError(f"{cause} Finished runs are kept, and this one is not scored.")
        return selection
