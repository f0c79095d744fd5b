"""The agent loop: sample candidates, record them all, execute one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from midharness.core.ids import seeded
from midharness.core.records import Run, State, Step
from midharness.environments.embedded.conversation import conversation
from midharness.environments.embedded.shell import Shell
from midharness.environments.embedded.tasks import Task
from midharness.judging.mechanisms.adaptive import sample_lazily
from midharness.judging.pairing import distinct_valid
from midharness.llm.model import Model, Request
from midharness.recipe.sections import GeneratorSettings
from midharness.trajectories.actions import parse_action

Chooser = Callable[[State, Sequence[str | None]], Awaitable[int]]


async def first_valid(_state: State, candidates: Sequence[str | None]) -> int:
    return next(iter(distinct_valid(candidates)), 0)


@dataclass(frozen=True)
class Agent:
    model: Model
    settings: GeneratorSettings
    n: int
    choose: Chooser = first_valid
    notes: str = ""
    """Shown before the task: in Sequential Refine, the summary of the last attempt."""
    first_draw: int | None = None
    """The rest of the `n` samples are drawn only if this many disagree."""

    async def run(self, task: Task, run_id: str, seed: object) -> Run:
        shell = Shell.holding(task.files)
        steps = await self.finish(task, shell, State.start(task.task_id, task.instruction), seed)
        return Run(
            run_id=run_id,
            task_id=task.task_id,
            task=task.instruction,
            reward=float(task.check(shell).passed),
            steps=tuple(steps),
            source="embedded",
        )

    async def finish(self, task: Task, shell: Shell, state: State, seed: object) -> list[Step]:
        """Takes the steps that are left. A small model cannot tell when it is done."""
        steps = []
        while len(state.history) < len(task.solution):
            candidates = await self._sample(state, seed)
            command = candidates[await self.choose(state, candidates)] or ""
            observation = shell.run(command).observation()
            steps.append(Step(command=command, observation=observation, candidates=candidates))
            state = state.after(steps[-1])
        return steps

    async def _sample(self, state: State, seed: object) -> tuple[str | None, ...]:
        draw = partial(self._draw, state, seed)
        return tuple(await sample_lazily(draw, lambda c: c, self.n, self.first_draw or self.n))

    async def _draw(self, state: State, seed: object, start: int, count: int) -> list[str | None]:
        is_line = self.settings.action_format == "line"
        request = Request(
            messages=conversation(state, is_line, self.notes),
            n=count,
            temperature=self.settings.temperature,
            top_p=self.settings.top_p,
            max_tokens=self.settings.max_tokens,
            seed=seeded(seed, state.task_id, len(state.history)).getrandbits(30) + start,
            prefill="$" if is_line else "",
            stop=("\n",) if is_line else (),
        )
        return [
            parse_action(sample.message, "line" if is_line else "fenced")
            if sample.finished
            else None
            for sample in await self.model.sample(request)
        ]
