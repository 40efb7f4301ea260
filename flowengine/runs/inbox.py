"""Events from outside a run. A run has one writer, so whoever has the trace writes them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from flowengine.errors import Invalid
from flowengine.threads import in_thread
from flowengine.trace.codec import from_line, to_line
from flowengine.trace.events import Event
from flowengine.trace.journal import append_durably
from flowengine.trace.state import RunState
from flowengine.trace.store import RunBusy, TraceStore

_DELIVERY_SECONDS, _LOOK_SECONDS = 10.0, 0.1


class Conflict(Invalid):
    """The run has no place for this decision or message."""


async def deliver(
    store: TraceStore, run: str, missing: Callable[[RunState, bool], Sequence[Event]], noun: str
) -> bool:
    """On return the trace holds the events. Gives whether a running process took them.

    `missing` gives those that the trace still lacks, and is told whether the run is at work.
    """
    sent: set[bytes] = set()

    def write() -> bool | None:
        if store.holder(run) == "process":
            return send()
        try:
            trace, writer = store.reopen(run)
        except RunBusy:
            return send()
        with closing(writer):
            events = missing(RunState(trace.events), False)
            append_durably(writer, events, len(trace.events))
        return bool(sent) and not events

    def send() -> bool | None:
        trace = store.read(run)
        if not (lines := [to_line(event) for event in missing(RunState(trace.events), True)]):
            return True
        if new := [line for line in lines if line not in sent]:
            store.add_log_lines("inbox", trace.start.run, new)
            sent.update(new)
        return None

    deadline = time.monotonic() + _DELIVERY_SECONDS
    while (was_taken := await in_thread(write)) is None:
        if time.monotonic() > deadline:
            raise RunBusy(f"The process that has the run has not taken the {noun} yet.")
        await asyncio.sleep(_LOOK_SECONDS)
    return was_taken


async def read_inbox(store: TraceStore, run: str) -> list[Event]:
    return await in_thread(lambda: [from_line(line) for line in store.log_lines("inbox", run)])
