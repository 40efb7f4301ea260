"""The executor that runs in this process."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from flowengine.runs import forking, launch, resuming, stored
from flowengine.runs.executor import CANCELLED, Executor, Job
from flowengine.runs.recorded_plans import RecordedPlans
from flowengine.runs.results import Result
from flowengine.runs.run import Run
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.gate.environment import Connections
from flowengine.trace.events import SUPERSEDED, MessageQueued
from flowengine.trace.journal import Observer
from flowengine.trace.state import RunState
from flowengine.trace.store import RunExists, TraceStore


class LocalExecutor(Executor):
    """Cancelling a call of `advance` interrupts its run."""

    def __init__(
        self,
        store: TraceStore,
        connections: Connections | None = None,
        setup: launch.Setup | None = None,
    ) -> None:
        """`setup` is what every run is given besides its job."""
        self._setup, self._plans = setup, RecordedPlans()
        self._store, self._connections = store, connections or Connections()
        self._running: dict[str, Run] = {}

    async def advance(
        self, job: Job, observers: Sequence[Observer] = (), budgets: Sequence[Budget] = ()
    ) -> Result:
        store, run = self._store, None
        setup = replace(
            self._setup or launch.Setup(),
            store=store,
            observers=observers,
            connections=self._connections,
            budgets=budgets,
            run_id=job.run,
            labels=job.labels,
            dispatcher=job.dispatcher,
            plans=self._plans,
            given_inputs=job.inputs,
            given_overrides=job.plan.overrides,
        )
        if stored.first_event_of(store, job.run) is None:
            with suppress(RunExists):
                run = self._start(job, setup)
        if run is None:
            if not job.again and (result := stored.recorded_result(store, job.run)):
                return result
            if store.holder(job.run) == "process":  # Waiting for its lock would block the loop.
                await asyncio.sleep(0.1)  # Whoever only looks at a run holds it for an instant.
                if store.holder(job.run) == "process":
                    raise store.busy(job.run)
            run = await resuming.resume_here(store, job.run, setup, overrides=job.overrides)
        self._running[job.run] = run
        try:
            return await run.execute()
        finally:
            del self._running[job.run]

    def _start(self, job: Job, setup: launch.Setup) -> Run:
        if job.supersedes is None:
            return launch.start(job.plan, job.inputs, setup)
        message = f"Its batch has gone on with this row in the run {job.run}."
        stored.end(self._store, job.supersedes, "interrupted", SUPERSEDED, message)
        return forking.supersede(job.supersedes, job.plan, job.inputs, setup)

    async def cancel(self, run: str) -> bool:
        if run in self._running:
            self._running[run].interrupt(CANCELLED)
        return run in self._running

    async def queue_message(
        self, run: str, message: MessageQueued, is_new: Callable[[RunState], bool]
    ) -> bool:
        return run in self._running and await self._running[run].queue_message(message, is_new)

    def wind_down(self) -> bool:
        for run in self._running.values():
            run.wind_down()
        return True

    async def aclose(self) -> None:
        await self._connections.aclose()
