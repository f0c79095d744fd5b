"""Working on many things at once, but not on all of them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from midharness.core.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


async def bounded_map(
    work: Callable[[Item], Awaitable[Result]], items: Iterable[Item], limit: int
) -> list[Result]:
    """Results in the order of `items`, which is read only as needed. The first error ends it."""
    waiting = enumerate(items)
    results: dict[int, Result] = {}

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(limit):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[index] for index in range(len(results))]


async def map_with_bar(
    doing: str, work: Callable[[Item], Awaitable[Result]], items: Sequence[Item], limit: int
) -> list[Result]:
    with progress_bar(doing, len(items)) as bar:

        async def counted(item: Item) -> Result:
            result = await work(item)
            bar.advance()
            return result

        return await bounded_map(counted, items, limit)
