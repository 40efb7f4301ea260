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

_MIN_PAUSE, _MAX_PAUSE, _MAX_PAUSE_IF_NOTIFIED = 0.05, 0.5, 3.0
_PAGE_BYTES = 1_000_000


class Notifier(Observer):
    """Wakes those who follow a run. They read the store, so a missed call only delays them."""

    def __init__(self) -> None:
        self.next = asyncio.Event()
        self.hears_all = False  # It observes whoever writes the run, so nobody needs to poll.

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


class _Look(NamedTuple):
    lines: list[bytes]
    is_active: bool  # more may come
    is_cut: bool = False  # more are there already
    seconds: float = 0.0  # of the processor


def _read(store: TraceStore, run: str, after: int, is_active: bool | None) -> _Look:
    """`is_active`: what is known of that already."""
    if not (after or store.exists(run)):  # No worker has begun yet.
        return _Look([], True)
    began = time.thread_time()
    if is_active is None:  # First, or the last lines of a run that ends could be missed.
        is_active = store.holder(run) == "process" or store.summary(run).status in ACTIVE
    lines, size = list[bytes](), 0
    for line in store.lines(run, after):
        lines.append(line)
        if (size := size + len(line)) > _PAGE_BYTES:
            break
    return _Look(lines, is_active, size > _PAGE_BYTES, time.thread_time() - began)


async def follow(
    store: TraceStore, run: str, after: int = 0, notifier: Notifier | None = None
) -> AsyncIterator[Update]:
    """What each look at the store finds, which may be nothing. It never ends. Raises Invalid."""
    longest = _MAX_PAUSE if notifier is None else _MAX_PAUSE_IF_NOTIFIED
    notifier, pause, is_at_rest = notifier or Notifier(), _MIN_PAUSE, False
    while True:
        notified = notifier.next
        # Whoever takes up a run at rest writes to it, so the lines alone tell of that.
        is_active = True if notifier.hears_all else False if is_at_rest else None
        look = await in_thread(_read, store, run, after, is_active)
        after, is_at_rest = after + len(look.lines), not (look.lines or look.is_active)
        yield Update(look.lines, is_at_rest)
        if not look.is_cut and (look.is_active or not look.lines):
            # A look at a long trace costs more, so it is taken less often.
            await asyncio.sleep(min(4 * look.seconds, 2.0))
            pause = 2 * _MIN_PAUSE if look.lines else min(pause * 1.5, longest)
            with suppress(TimeoutError):
                async with asyncio.timeout(longest if notifier.hears_all else pause):
                    await notified.wait()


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
