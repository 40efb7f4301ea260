"""Tells observers of the events that a worker writes."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from flowengine.errors import Invalid
from flowengine.threads import in_thread
from flowengine.trace.codec import from_line
from flowengine.trace.events import Event
from flowengine.trace.journal import Observer
from flowengine.trace.store import TraceStore

_SOONEST, _LATEST = 0.1, 1.0


class Follower:
    """On leaving its block, the observers have seen all that is stored."""

    def __init__(
        self, store: TraceStore, run: str, history: Sequence[Event], observers: Sequence[Observer]
    ) -> None:
        self._store, self._run, self._observers, self._seen = store, run, observers, len(history)
        self._over = asyncio.Event()
        for observer in observers if history else ():
            observer.history(history)

    async def __aenter__(self) -> None:
        self._following = asyncio.ensure_future(self._follow())

    async def __aexit__(self, *_: object) -> None:
        self._over.set()
        await self._following

    async def _follow(self) -> None:
        pause, is_last = _SOONEST, not self._observers
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), pause)
            is_last = self._over.is_set()
            events: list[Event] = await in_thread(self._news)
            self._seen += len(events)
            for event in events:
                for observer in self._observers:
                    observer.event(event)
            pause = _SOONEST if events else min(pause * 1.5, _LATEST)

    def _news(self) -> list[Event]:
        with suppress(Invalid):  # No worker has begun yet, or the database is restarting.
            return [from_line(line) for line in self._store.lines(self._run, self._seen)]
        return []
