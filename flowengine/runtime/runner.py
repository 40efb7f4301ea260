"""Runs that are known by their ids, as a batch, a server and a worker hand them out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flowengine.compiler.plan import Plan
from flowengine.runtime import launch
from flowengine.runtime.decisions import Decisions
from flowengine.runtime.ledger import Budget
from flowengine.runtime.run import Result, Run, result_of
from flowengine.runtime.world import Connections
from flowengine.trace.events import RunFinished
from flowengine.trace.journal import Observer
from flowengine.trace.store import RunExists, TraceStore
from flowengine.values import Json

#: The `reason` of an `interrupted` run that somebody ended on purpose.
CANCELLED = "cancelled"


@dataclass(frozen=True, kw_only=True)
class Job:
    """Start this run, or go on with it. Handing the same job out twice repeats nothing."""

    plan: Plan
    run: str
    inputs: Json = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    decisions: Decisions | None = None
    again: bool = False  # go on even though the run has failed, stopped or been cancelled


class Runner(ABC):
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

    @abstractmethod
    async def aclose(self) -> None: ...


class LocalRunner(Runner):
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
        )
        try:
            if job.decisions:
                raise RunExists
            run = launch.start(job.plan, job.inputs, setup)
        except RunExists:
            if not (job.decisions or job.again) and (
                result := recorded_result(self._store, job.run)
            ):
                return result
            run = await launch.resume(job.run, setup, job.decisions)
        self._running[job.run] = run
        try:
            return await run.execute()
        finally:
            del self._running[job.run]

    async def cancel(self, run: str) -> bool:
        if run in self._running:
            self._running[run].interrupt(CANCELLED)
        return run in self._running

    async def aclose(self) -> None:
        await self._connections.aclose()


def recorded_result(store: TraceStore, run: str) -> Result | None:
    """How a run ended; None if it was cut off, and should go on by itself."""
    trace = store.read(run)
    last = trace.events[-1] if trace.events else None
    if not isinstance(last, RunFinished) or (last.status, last.reason) == ("interrupted", None):
        return None
    return result_of(last, run, trace.location)
