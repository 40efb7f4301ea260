"""The order in which the tool calls of one turn run."""

import asyncio
import math
from collections.abc import Sequence

from flowengine.runtime.halts import waiting


class CallOrder:
    """A call starts after all those before it, except neighbours that may all run together."""

    def __init__(self, concurrent: Sequence[bool]) -> None:
        self._group_starts: list[int] = []
        for index, may_overlap in enumerate(concurrent):
            joins = index > 0 and may_overlap and concurrent[index - 1]
            self._group_starts.append(self._group_starts[-1] if joins else index)
        self._reached = {start: asyncio.Event() for start in self._group_starts if start}
        self._ended: set[int] = set()
        self._next = 0  # all calls before this one have ended
        self._first_without_result = math.inf

    async def wait(self, index: int) -> None:
        """Raises if a call before it has no result, as when it waits for a person."""
        start = self._group_starts[index]
        if start:
            await self._reached[start].wait()
        if self._first_without_result < start:
            raise waiting([])

    def end(self, index: int, has_result: bool) -> None:
        if not has_result:
            self._first_without_result = min(self._first_without_result, index)
        self._ended.add(index)
        while self._next in self._ended:
            self._next += 1
            if self._next in self._reached:
                self._reached[self._next].set()
