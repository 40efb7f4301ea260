"""Runs that are known by their ids, as a batch, a server and a worker hand them out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs import launch
from flowengine.runs.decisions import Decisions
from flowengine.runs.run import Result, Run, result_of
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.gate.environment import Connections
from flowengine.trace.codec import Trace
from flowengine.trace.events import SUPERSEDED, Event, RunFinished, RunStatus
from flowengine.trace.journal import Journal, Observer
from flowengine.trace.store import RunExists, TraceStore, TraceWriter
from flowengine.trace.tally import Tally
from flowengine.values import Json

#: The `reason` of an `interrupted` run that somebody ended on purpose.
CANCELLED = "cancelled"
#: For calls in flight at a shutdown. Docker kills a process 10 seconds after SIGTERM.
GRACE_SECONDS = 8.0


@dataclass(frozen=True, kw_only=True)
class Job:
    """Start this run, or go on with it. Handing the same job out twice repeats nothing."""

    plan: Plan
    run: str
    inputs: Json = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    decisions: Decisions | None = None
    again: bool = False  # go on even though the run has failed, stopped or been cancelled
    overrides: Sequence[str] = ()  # a --set for a run that goes on; a new run has the plan's
    supersedes: str | None = None  # the run that a new one goes on from, as a fork


class Executor(ABC):
    @abstractmethod
    async def advance(
        self, job: Job, observers: Sequence[Observer] = (), budgets: Sequence[Budget] = ()
    ) -> Result:
        """Take the run as far as it goes. Raises Invalid, and then nothing ran.

        `budgets` lie around the run; the caller has charged them with what it spent before.
        """

    @abstractmethod
    async def cancel(self, run: str) -> bool:
        """End a run that is being advanced, as `interrupted` for CANCELLED. False if none is."""

    def let_go(self) -> None:  # noqa: B027
        """From now on, a cancelled `advance` leaves its run going, if it can go on without us."""

    def wind_down(self) -> bool:
        """Let each run end once its calls in flight are recorded. False if they run elsewhere."""
        return False

    @abstractmethod
    async def aclose(self) -> None: ...


class LocalExecutor(Executor):
    """In this process. Cancelling a call of `advance` interrupts its run."""

    def __init__(self, store: TraceStore, connections: Connections | None = None) -> None:
        self._store, self._connections = store, connections or Connections()
        self._running: dict[str, Run] = {}

    async def advance(
        self, job: Job, observers: Sequence[Observer] = (), budgets: Sequence[Budget] = ()
    ) -> Result:
        setup = launch.Setup(
            store=self._store,
            observers=observers,
            connections=self._connections,
            budgets=budgets,
            run_id=job.run,
            labels=job.labels,
            given_inputs=job.inputs,
            given_overrides=job.plan.overrides,
        )
        run = None
        if not (job.decisions or first_line(self._store, job.run)):
            with suppress(RunExists):
                if job.supersedes:
                    message = f"Its batch has gone on with this row in the run {job.run}."
                    record_ending(self._store, job.supersedes, "interrupted", SUPERSEDED, message)
                    run = launch.supersede(job.supersedes, job.plan, job.inputs, setup)
                else:
                    run = launch.start(job.plan, job.inputs, setup)
        if run is None:
            if not (job.decisions or job.again) and (
                result := recorded_result(self._store, job.run)
            ):
                return result
            run = await launch.resume(job.run, setup, job.decisions, job.overrides)
        self._running[job.run] = run
        try:
            return await run.execute()
        finally:
            del self._running[job.run]

    async def cancel(self, run: str) -> bool:
        if run in self._running:
            self._running[run].interrupt(CANCELLED)
        return run in self._running

    def wind_down(self) -> bool:
        for run in self._running.values():
            run.wind_down()
        return True

    async def aclose(self) -> None:
        await self._connections.aclose()


def first_line(store: TraceStore, run: str) -> bytes | None:
    """None if the run has not begun, or cannot be read."""
    with suppress(Invalid):
        return next(store.lines(run), None)
    return None


def ending_of(trace: Trace) -> RunFinished | None:
    """How a run ended; None if it was cut off, and should go on by itself."""
    last = trace.events[-1] if trace.events else None
    if not isinstance(last, RunFinished) or (last.status, last.reason) == ("interrupted", None):
        return None
    return last


def recorded_result(store: TraceStore, run: str) -> Result | None:
    trace = store.read(run)
    halt = ending_of(trace)
    return result_of(halt, run, trace.location) if halt else None


def append_durably(writer: TraceWriter, events: Sequence[Event], after: int) -> None:
    """Write events of a run that nobody executes. Raises TraceError."""
    journal = Journal(writer, (), after)
    for event in events:
        journal.add(event)
    writer.sync()


def record_ending(
    store: TraceStore, run: str, status: RunStatus, reason: str | None, error: str
) -> None:
    """End a run that is queued, cut off or waiting. Raises RunBusy if it is being executed."""
    trace, writer = store.reopen(run)
    with closing(writer):
        before = ending_of(trace)
        supersedes = reason == SUPERSEDED and before and before.reason != SUPERSEDED
        if before is None or before.status == "waiting" or supersedes:
            used = Tally()
            used.history(trace.events)
            finished = RunFinished(
                status=status,
                reason=reason,
                error=error,
                turns=used.turns,
                usage=used.usage,
                cost_usd=used.cost_usd,
            )
            append_durably(writer, [finished], len(trace.events))
