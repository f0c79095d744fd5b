"""Trying candidates out: each runs in its own fork of the shell, and the generator finishes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from midharness.core.concurrency import map_with_bar
from midharness.core.records import State, Step
from midharness.environments.embedded.agent import Agent, first_valid
from midharness.environments.embedded.shell import Shell
from midharness.environments.embedded.tasks import Grade, Task, load_task
from midharness.judging.gold import Branch
from midharness.llm.generator import open_generator
from midharness.recipe.specs import GeneratorSpec

Item = TypeVar("Item")
Done = TypeVar("Done")


@dataclass(frozen=True)
class Tryout:
    """What one candidate did, and how the task ended after it."""

    exit_code: int
    outcome: Grade
    finds_clue: bool
    """It showed what the instruction leaves out, with a step left to use it."""
    branch: Branch

    @property
    def progress(self) -> float:
        """From 0 to 1. A needed look counts as half the task."""
        return max(self.outcome.met / self.outcome.goals, self.finds_clue / 2)


def task_of(state: State) -> Task | None:
    """None if the state is not of a bundled task."""
    task = load_task(state.task_id)
    return task if task and task.instruction == state.task else None


async def try_candidates(
    agent: Agent, task: Task, state: State, commands: Iterable[str], rollouts: int, seed: object
) -> dict[str, Tryout]:
    """`agent` takes the rollouts' steps. Damage ends a branch, as a failure."""
    shell = Shell.holding(task.files)
    for step in state.history:
        shell.run(step.command)
    is_last = len(state.history) + 1 >= len(task.solution)

    async def roll_out(fork: Shell, after: State, number: int) -> bool:
        await agent.finish(task, fork, after, (seed, "rollout", number))
        return task.check(fork).passed

    async def try_out(command: str) -> Tryout:
        fork = shell.fork()
        result = fork.run(command)
        outcome = task.check(fork, final=is_last)
        after = state.after(Step(command=command, observation=result.observation()))
        finds_clue = not is_last and task.shows_clue(result.stdout)
        if outcome.damaged or is_last:
            branch = Branch(command=command, passed=int(outcome.passed), rollouts=1, settled=True)
        else:
            ends = await asyncio.gather(*(roll_out(fork.fork(), after, n) for n in range(rollouts)))
            branch = Branch(command=command, passed=sum(ends), rollouts=rollouts)
        return Tryout(result.exit_code, outcome, finds_clue, branch)

    distinct = list(dict.fromkeys(commands))
    return dict(zip(distinct, await asyncio.gather(*map(try_out, distinct)), strict=True))


async def oracle(
    agent: Agent,
    task: Task,
    state: State,
    candidates: Sequence[str | None],
    rollouts: int,
    seed: int,
) -> int:
    """The place of the candidate with the highest value, then the most progress without damage."""
    commands = [command for command in candidates if command is not None]
    if len(set(commands)) < 2:
        return await first_valid(state, candidates)
    tryouts = await try_candidates(agent, task, state, commands, rollouts, seed)

    def merit(command: str) -> tuple[float, bool, float]:
        tryout = tryouts[command]
        return tryout.branch.value, not tryout.outcome.damaged, tryout.progress

    return candidates.index(max(tryouts, key=merit))


def with_base_agent(
    generator: GeneratorSpec,
    doing: str,
    work: Callable[[Agent, Item], Awaitable[Done]],
    items: Sequence[Item],
) -> list[Done]:
    """Every rollout's samples are saved, so after a kill only the shell runs again."""

    async def work_on_all() -> list[Done]:
        async with open_generator(generator) as model:
            each = partial(work, Agent(model, generator.settings, n=1))
            return await map_with_bar(doing, each, items, generator.settings.concurrency)

    return asyncio.run(work_on_all())
