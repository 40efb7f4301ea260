"""The running end of a trace: numbers each event, writes it, and tells the observers."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

from flowengine.errors import TraceError
from flowengine.trace.codec import to_line
from flowengine.trace.events import AFTER_A_PAUSE, Event, MessageQueued, RunFinished
from flowengine.trace.store import TraceWriter

if TYPE_CHECKING:
    import asyncio

E = TypeVar("E", bound=Event)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")


def seconds_of(event: Event) -> float:
    """An event's time since the epoch; 0 if its time is unreadable."""
    try:
        return datetime.fromisoformat(event.time).timestamp()
    except ValueError:
        return 0.0


class Clock:
    """A run's own time, without the pauses in which no process ran it or a person was thinking."""

    seconds = last_time = 0.0
    _is_at_rest = False

    def advance(self, event: Event) -> float:
        # A message may come at any time, so it tells nothing of who is at work.
        if not isinstance(event, MessageQueued) and (now := seconds_of(event)):
            if self.last_time and not (self._is_at_rest or isinstance(event, AFTER_A_PAUSE)):
                self.seconds += max(0.0, now - self.last_time)
            self.last_time, self._is_at_rest = now, isinstance(event, RunFinished)
        return self.seconds


class Observer:
    """Watches a run. It is called on the run's event loop, so it must be quick."""

    def history(self, events: Sequence[Event]) -> None:
        """What the trace held before this process took it up."""
        for event in events:
            self.event(event)

    def event(self, event: Event) -> None:
        pass

    def text(self, at: str, piece: str) -> None:
        """Text of a reply that is still arriving. It is not in the trace, and may be dropped."""


class Journal:
    """Without a writer, as in a replay, events reach the observers only."""

    def __init__(
        self, writer: TraceWriter | None, observers: Sequence[Observer], seq: int = 0
    ) -> None:
        self.observers = list(observers)
        self._writer = writer
        self._seq = self._synced = seq
        self._syncing: asyncio.Future[None] | None = None
        self._broken: TraceError | None = None

    @property
    def is_recorded(self) -> bool:
        return self._writer is not None

    def continue_from(self, history: Sequence[Event]) -> None:
        self._seq = self._synced = len(history)
        if history:
            for observer in self.observers:
                observer.history(history)

    def add(self, event: E) -> E:
        # Nothing may follow a half-written line, even if the disk has room again.
        if self._broken:
            raise self._broken
        self._seq += 1
        event.seq, event.time = self._seq, timestamp(time.time())
        if self._writer:
            try:
                self._writer.append(event.seq, to_line(event))
            except TraceError as error:
                self._broken = error
                raise
        for observer in self.observers:
            observer.event(event)
        return event

    def text(self, at: str, piece: str) -> None:
        for observer in self.observers:
            observer.text(at, piece)

    async def sync(self) -> None:
        """Wait until the events so far are durable. Callers that come together share a sync."""
        import asyncio

        from flowengine.threads import in_thread

        wanted = self._seq
        while self._writer and self._synced < wanted and not self._broken:
            if self._syncing is None or self._syncing.done():
                self._syncing = asyncio.create_task(in_thread(self._sync, self._writer, self._seq))
            await asyncio.shield(self._syncing)
        if self._broken:
            raise self._broken

    def _sync(self, writer: TraceWriter, covered: int) -> None:
        try:
            writer.sync()
            self._synced = covered
        except TraceError as error:
            self._broken = error
        except ValueError:  # The run was cancelled meanwhile, and has closed its trace.
            self._broken = TraceError(f"cannot write {writer.location}: the run has ended")

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def append_durably(writer: TraceWriter, events: Sequence[Event], after: int) -> None:
    """Write events of a run that nobody executes. Raises TraceError."""
    journal = Journal(writer, (), after)
    for event in events:
        journal.add(event)
    writer.sync()
