"""A run's lines as they reach the store, whichever process writes them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from flowengine.threads import in_thread
from flowengine.trace.codec import from_line
from flowengine.trace.events import Event
from flowengine.trace.journal import Observer
from flowengine.trace.status import ACTIVE
from flowengine.trace.store import TraceStore

_MIN_PAUSE, _MAX_PAUSE = 0.02, 0.5
_PAGE_BYTES = 4_000_000


class Notifier(Observer):
    """Wakes those who follow a run. They read the store, so a missed call only delays them."""

    def __init__(self) -> None:
        self.next = asyncio.Event()

    def event(self, event: Event) -> None:
        self.notify()

    def notify(self) -> None:
        self.next.set()
        self.next = asyncio.Event()


class Update(NamedTuple):
    lines: list[bytes]
    is_at_rest: bool  # every line has been given, and none follows unless somebody acts

    @property
    def events(self) -> list[Event]:
        events = []
        for line in self.lines:
            with suppress(ValueError):  # Whoever reads the whole trace reports the damage.
                events.append(from_line(line))
        return events


def _read(store: TraceStore, run: str, after: int) -> tuple[list[bytes], bool]:
    """The next lines, and whether more may come."""
    if not (after or store.exists(run)):  # No worker has begun yet.
        return [], True
    # First, or the last lines of a run that ends could be missed.
    is_active = store.holder(run) == "process" or store.summary(run).status in ACTIVE
    lines, size = list[bytes](), 0
    for line in store.lines(run, after):
        lines.append(line)
        if (size := size + len(line)) > _PAGE_BYTES:
            break
    return lines, is_active


async def follow(
    store: TraceStore, run: str, after: int = 0, notifier: Notifier | None = None
) -> AsyncIterator[Update]:
    """What each look at the store finds, which may be nothing. It never ends. Raises Invalid."""
    notifier, pause = notifier or Notifier(), _MIN_PAUSE
    while True:
        notified, began = notifier.next, time.monotonic()
        lines, is_active = await in_thread(_read, store, run, after)
        after, took = after + len(lines), time.monotonic() - began
        yield Update(lines, not (lines or is_active))
        if is_active or not lines:
            # A look at a long trace costs more, so it is taken less often.
            await asyncio.sleep(min(max(_MIN_PAUSE, 4 * took), 2.0))
            pause = 4 * _MIN_PAUSE if lines else min(pause * 1.5, _MAX_PAUSE)
            with suppress(TimeoutError):
                await asyncio.wait_for(notified.wait(), pause)


class Relay:
    """Tells observers of the events that another process writes after `history`."""

    def __init__(
        self,
        store: TraceStore,
        run: str,
        observers: Sequence[Observer],
        history: Sequence[Event] = (),
    ) -> None:
        self._store, self._run, self._observers, self._seen = store, run, observers, len(history)
        if history:
            for observer in observers:
                observer.history(history)

    async def until(
        self, is_last: Callable[[Update], bool] = lambda update: update.is_at_rest
    ) -> None:
        async for update in follow(self._store, self._run, self._seen):
            self._seen += len(update.lines)
            for event, observer in product(update.events, self._observers):
                observer.event(event)
            if is_last(update):
                return
