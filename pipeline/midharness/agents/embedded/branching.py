"""Trying candidates out: each runs in its own fork of the shell, and the generator finishes."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from midharness.agents.embedded.agent import Agent
from midharness.agents.embedded.shell import Shell
from midharness.agents.embedded.tasks import Outcome, Task, load_task
from midharness.core.records import State, Step
from midharness.judging.gold import Branch


@dataclass(frozen=True)
class Trial:
    """What one candidate did, and how the task ended after it."""

    exit_code: int
    outcome: Outcome
    branch: Branch


def task_of(state: State) -> Task | None:
    """None if the state is not of a bundled task."""
    task = load_task(state.task_id)
    return task if task and task.instruction == state.task else None


async def try_candidates(
    agent: Agent, task: Task, state: State, commands: Iterable[str], rollouts: int, seed: object
) -> dict[str, Trial]:
    """`agent` takes the rollouts' steps. Damage ends a branch, as a failure."""
    shell = Shell.holding(task.files)
    for step in state.history:
        shell.run(step.command)

    async def roll_out(fork: Shell, after: State, number: int) -> bool:
        await agent.finish(task, fork, after, (seed, "rollout", number))
        return task.check(fork).passed

    async def try_out(command: str) -> Trial:
        fork = shell.fork()
        result = fork.run(command)
        outcome = task.check(fork)
        after = state.after(Step(command=command, observation=result.observation()))
        if outcome.damaged or len(after.history) >= len(task.solution):
            branch = Branch(command=command, passed=int(outcome.passed), rollouts=1, settled=True)
        else:
            ends = await asyncio.gather(*(roll_out(fork.fork(), after, n) for n in range(rollouts)))
            branch = Branch(command=command, passed=sum(ends), rollouts=rollouts)
        return Trial(result.exit_code, outcome, branch)

    distinct = list(dict.fromkeys(commands))
    return dict(zip(distinct, await asyncio.gather(*map(try_out, distinct)), strict=True))
