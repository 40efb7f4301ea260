"""Work that runs side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from flowengine.runtime.halts import Halt, combined

T = TypeVar("T")
R = TypeVar("R")


async def map_concurrently(
    work: Callable[[int, T], Awaitable[R]], items: Sequence[T], concurrency: int
) -> list[R]:
    """The results in the items' order. An ending is raised only once all work has settled."""
    if len(items) == 1:
        return [await work(0, items[0])]
    results: dict[int, R] = {}
    halts: dict[int, Halt] = {}
    queue = enumerate(items)

    async def worker() -> None:
        for index, item in queue:
            try:
                results[index] = await work(index, item)
            except Halt as halt:
                halts[index] = halt.with_traceback(None)
            await asyncio.sleep(0)  # Work that never waits must not starve timers and signals.

    async with asyncio.TaskGroup() as group:
        for _ in range(min(concurrency, len(items))):
            group.create_task(worker())
    if halts:
        raise combined([halts[index] for index in sorted(halts)])
    return [results[index] for index in range(len(items))]
