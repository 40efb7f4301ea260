"""Work that runs side by side: the steps of a graph, the items of a step, the calls of a turn."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, combined

T = TypeVar("T")
R = TypeVar("R")


class Branches:
    """Each branch is a number for `work`.

    One that waits for a person starts again if the decision comes while another still works. It
    reads its recorded calls back, as after a resume, so a waiting branch holds no task or clock.
    """

    def __init__(self, gate: Gate, work: Callable[[int], Awaitable[None]], limit: int) -> None:
        self._gate, self._work, self._limit = gate, work, limit
        self._queue: deque[int] = deque()
        self._halts: dict[int, Halt] = {}
        self._workers = 0

    async def run(self, first: Iterable[int]) -> list[Halt]:
        """Until no branch works. Gives the halts, in the branches' order."""
        self._queue.extend(first)
        with self._gate.on_decision(self._restart_decided):
            while self._queue:
                async with asyncio.TaskGroup() as self._tasks:
                    self._add_workers()
        return [self._halts[number] for number in sorted(self._halts)]

    def start(self, number: int) -> None:
        self._queue.append(number)
        if self._workers:  # Else the task group has closed, and `run` opens the next.
            self._add_workers()

    def _add_workers(self) -> None:
        for _ in range(min(len(self._queue), self._limit - self._workers)):
            worker = self._worker()
            try:
                self._tasks.create_task(worker)
            except RuntimeError:  # A timeout is cancelling the group.
                worker.close()
                return
            self._workers += 1

    async def _worker(self) -> None:
        try:
            while self._queue:
                number = self._queue.popleft()
                try:
                    await self._work(number)
                except Halt as halt:
                    self._halts[number] = halt.with_traceback(None)
                    self._restart_decided([number])
                await asyncio.sleep(0)  # Work that never waits must not starve timers and signals.
        finally:
            self._workers -= 1

    def _restart_decided(self, numbers: Sequence[int] = ()) -> None:
        for number in numbers or list(self._halts):
            if self._gate.has_decision(self._halts[number].pending):
                del self._halts[number]
                self.start(number)


async def map_concurrently(
    gate: Gate, work: Callable[[int, T], Awaitable[R]], items: Sequence[T], limit: int
) -> list[R]:
    """The results in the items' order. A halt is raised only once all work has settled."""
    if len(items) == 1:
        return [await work(0, items[0])]
    results: dict[int, R] = {}

    async def keep(index: int) -> None:
        results[index] = await work(index, items[index])

    if halts := await Branches(gate, keep, limit).run(range(len(items))):
        raise combined(halts)
    return [results[index] for index in range(len(items))]
