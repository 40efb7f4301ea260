"""Runs that this process does not execute: queuing them, ending them, and how they stand."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from flowengine.compiler.plan import Plan
from flowengine.runs.messages import Message
from flowengine.runs.opening import first_event
from flowengine.runs.results import Result, result_of
from flowengine.trace.codec import Trace, from_line
from flowengine.trace.events import SUPERSEDED, Event, RunFinished, RunStarted, RunStatus
from flowengine.trace.journal import append_durably
from flowengine.trace.state import RunState, pending_of
from flowengine.trace.store import RunBusy, TraceStore
from flowengine.trace.tally import Tally
from flowengine.values import Json


def create(
    store: TraceStore,
    plan: Plan,
    inputs: Mapping[str, Any],
    run: str | None,
    labels: Json,
    message: Message | None = None,
) -> RunStarted:
    """Write a run's first event, for an executor to go on from. Raises RunExists or RunBusy."""
    started = first_event(plan, inputs, store, run, labels)
    events: list[Event] = [started, message.event()] if message else [started]
    with closing(store.create(started.run)) as writer:
        append_durably(writer, events, 0)
    return started


def first_event_of(store: TraceStore, run: str) -> RunStarted | None:
    """None if the run has not begun, or its first line is damaged. Raises Invalid."""
    line = next(store.lines(run), b"") if store.exists(run) else b""
    with suppress(ValueError):
        if isinstance(event := from_line(line), RunStarted):
            return event
    return None


def _ending(store: TraceStore, run: str) -> RunFinished | None:
    """As `Trace.ending`, but mostly from the last line alone."""
    with suppress(ValueError):
        last = from_line(store.last_line(run))
        if not (isinstance(last, RunFinished) and last.error):  # Its format says how that is read.
            return Trace(run, [last]).ending
    return store.read(run).ending


def recorded_result(store: TraceStore, run: str) -> Result | None:
    """None if the run was cut off, and should go on by itself."""
    ending = _ending(store, run)
    return result_of(ending, run, store.location(run), run) if ending else None


def result_so_far(trace: Trace, run: str, unfinished: str) -> Result:
    """`unfinished` is the error of a run that has no end."""
    if trace.events and isinstance(last := trace.events[-1], RunFinished):
        return result_of(last, run, trace.location, run)
    cut_off = RunState(trace.events).used.finished("interrupted", error=unfinished)
    return result_of(cut_off, run, trace.location, None)


def status(store: TraceStore, run: str) -> Json:
    """The fields of a result, with no advice, for a run that may still be at work."""
    trace = store.inspect(run).whole()
    used = Tally()
    used.history(trace.events)
    finished = trace.ending or used.finished("interrupted", pending=pending_of(trace))
    fields = vars(result_of(finished, run, trace.location, None))
    return fields | {"status": trace.status, "seq": trace.events[-1].seq}


def listed_status(store: TraceStore, run: str) -> Json:
    """As `status`, but it does not search a run that has ended for damage."""
    if (ending := _ending(store, run)) is None:
        return status(store, run)
    return vars(result_of(ending, run, store.location(run), None)) | {"seq": ending.seq}


def _is_ended(trace: Trace, reason: str | None) -> bool:
    """Whether ending it for this reason would write nothing."""
    before = trace.ending
    if before is None or before.status == "waiting":
        return False
    return reason != SUPERSEDED or before.reason == SUPERSEDED


def end(store: TraceStore, run: str, status: RunStatus, reason: str | None, error: str) -> None:
    """End a run that is queued, cut off or waiting. Raises RunBusy if it is being executed."""
    try:
        trace, writer = store.reopen(run)
    except RunBusy:
        if _is_ended(store.read(run), reason):  # Whoever ended it has yet to let go.
            return
        raise
    with closing(writer):
        if not _is_ended(trace, reason):
            finished = RunState(trace.events).used.finished(status, reason=reason, error=error)
            append_durably(writer, [finished], len(trace.events))
