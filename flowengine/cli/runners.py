"""The choice between running here and submitting to Temporal."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from flowengine.cli.running import say
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.runs.decisions import Decisions
from flowengine.runs.executor import CANCELLED, Executor, Job, LocalExecutor
from flowengine.runs.launch import Setup
from flowengine.runs.run import Result
from flowengine.runtime.gate.environment import Connections
from flowengine.spec.credentials import restored_sources
from flowengine.spec.source import Files
from flowengine.trace.events import Event
from flowengine.trace.journal import Observer
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore, default_store, locate
from flowengine.values import Json

_QUIET_SECONDS, _ANSWER_SECONDS = 3, 10


async def open_executor(
    store: TraceStore, temporal: str | None, connections: Connections | None = None
) -> Executor:
    """Raises Invalid."""
    if temporal is None:
        return LocalExecutor(store, connections)
    from flowengine.fleet import connect_executor

    return await connect_executor(temporal, store)


class Submitted(Observer):
    """A run that a worker executes while this terminal follows it."""

    def __init__(self, executor: Executor, job: Job, observers: Sequence[Observer]) -> None:
        self.reference = job.run
        self._executor, self._job, self._observers = executor, job, observers
        self._interrupted, self._is_taken = asyncio.Event(), False

    def history(self, events: Sequence[Event]) -> None:
        pass

    def event(self, event: Event) -> None:
        self._is_taken = True

    def interrupt(self) -> None:
        self._interrupted.set()

    def _explain_silence(self) -> None:
        if self._observers and not self._is_taken:
            say(f"run {self.reference}: waits for a free worker (`flow worker`); Ctrl-C cancels it")

    async def execute(self) -> Result:
        observers = [self, *self._observers] if self._observers else []
        advancing = asyncio.ensure_future(self._executor.advance(self._job, observers))
        interrupted = asyncio.ensure_future(self._interrupted.wait())
        asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._explain_silence)
        await asyncio.wait([advancing, interrupted], return_when=asyncio.FIRST_COMPLETED)
        interrupted.cancel()
        while not advancing.done():  # Until it is handed over, there is nothing to cancel.
            is_cancelled = await self._executor.cancel(self.reference)
            await asyncio.wait([advancing], timeout=_ANSWER_SECONDS if is_cancelled else 0.2)
            if is_cancelled and not advancing.done():
                error = f"The run {self.reference} is cancelled, though Temporal does not answer."
                return Result(status="interrupted", reason=CANCELLED, error=error)
        return advancing.result()


async def start_on_worker(address: str, plan: Plan, inputs: Json, setup: Setup) -> Submitted:
    job = Job(plan=plan, run=os.urandom(6).hex(), inputs=inputs)
    return Submitted(await open_executor(default_store(), address), job, setup.observers)


async def resume_on_worker(
    address: str,
    reference: str,
    setup: Setup,
    decisions: Decisions,
    overrides: Sequence[str],
    message: str | None,
) -> Submitted:
    if message is not None or os.path.isfile(reference):
        raise Invalid("A worker takes neither --say nor a trace file. Leave --temporal out.")
    store, run = locate(reference)
    executor = await open_executor(store, address)
    trace = store.read(run).whole()
    started, before = trace.start, RunState(trace.events)
    files = Files(Path.cwd(), restored_sources(before.sources, Files(Path.cwd())))
    plan = compile_plan(files, started.workflow, started.model, before.overrides)
    job = Job(
        plan=plan,
        run=run,
        decisions=decisions,
        again=True,
        overrides=overrides,
    )
    return Submitted(executor, job, setup.observers)
