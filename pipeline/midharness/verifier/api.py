"""The proxy's selection, called from Python."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from functools import reduce
from pathlib import Path
from typing import Self

from midharness.core.records import State, Step, encodable
from midharness.judging.mechanisms.tournament import Selection
from midharness.recipe.loading import load_recipe
from midharness.recipe.recipe import Recipe
from midharness.trajectories.conversation import content_task_id
from midharness.verifier.evidence import what_to_serve
from midharness.verifier.opening import open_verifier

History = Iterable[tuple[str, str] | str]
"""Each command that has run, with its output. Text alone is a later instruction of the user's."""


class AsyncSelector:
    """`async with AsyncSelector("tmax-9b") as selector:`. Overrides are written as for `--set`."""

    def __init__(self, recipe: Recipe | str | Path, *overrides: str) -> None:
        if isinstance(recipe, Recipe) and overrides:
            raise TypeError("Overrides apply to a recipe's name or file. Give one of those.")
        loaded = recipe if isinstance(recipe, Recipe) else load_recipe(recipe, overrides)
        self._spec = loaded.verifier_spec()
        self._open = AsyncExitStack()

    async def __aenter__(self) -> Self:
        spec = what_to_serve(self._spec).spec
        self._verifier = await self._open.enter_async_context(open_verifier(spec))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def select(
        self, task: str, candidates: Sequence[str | None], history: History = ()
    ) -> Selection:
        """`candidates[selection.chosen]` is the one to run. None is a sample that did not parse."""
        if isinstance(candidates, str) or not candidates:
            raise ValueError("candidates must be a list of one or more commands")
        task = encodable(task)
        state = reduce(_after, history, State.start(content_task_id(task), task))
        return await self._verifier.choose(state, encodable(list(candidates)), self._spec.base.seed)


def _after(state: State, entry: tuple[str, str] | str) -> State:
    if isinstance(entry, str):
        return state.told(encodable(entry))
    command, output = entry
    return state.after(Step(command=command, observation=output))


class Selector:
    """`with Selector("tmax-9b") as selector:`, for code that runs no event loop."""

    def __init__(self, recipe: Recipe | str | Path, *overrides: str) -> None:
        self._selector = AsyncSelector(recipe, *overrides)
        self._runner = asyncio.Runner()

    def __enter__(self) -> Self:
        try:
            self._runner.run(self._selector.__aenter__())
        except BaseException:
            self._runner.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._runner:
            self._runner.run(self._selector.__aexit__())

    def select(
        self, task: str, candidates: Sequence[str | None], history: History = ()
    ) -> Selection:
        return self._runner.run(self._selector.select(task, candidates, history))
