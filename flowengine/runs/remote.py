"""Runs that another process executes, while this one follows them."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.runs import launch, resuming, stored
from flowengine.runs.decisions import Flags, decide, to_decide
from flowengine.runs.executor import CANCELLED, Executor, Job
from flowengine.runs.messages import Message, said_again, send
from flowengine.runs.opening import MANAGED
from flowengine.runs.results import Result
from flowengine.runs.run import Run
from flowengine.spec.credentials import restored_sources
from flowengine.spec.source import Files
from flowengine.trace.events import Event
from flowengine.trace.follow import Relay
from flowengine.trace.journal import Observer
from flowengine.trace.locate import locate
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore
from flowengine.values import Json

_ANSWER_SECONDS = 10


class Followed(Observer):
    """With an executor, an interruption cancels the run. With none, it only ends the following."""

    def __init__(
        self, run: str, work: Callable[[], Awaitable[Result]], executor: Executor | None = None
    ) -> None:
        self.reference, self._work, self._executor = run, work, executor
        self._interrupted = asyncio.Event()
        self.is_queued = executor is not None

    def history(self, events: Sequence[Event]) -> None:
        pass

    def event(self, event: Event) -> None:
        self.is_queued = False

    def interrupt(self) -> None:
        self._interrupted.set()

    async def execute(self) -> Result:
        work, run = asyncio.ensure_future(self._work()), self.reference
        interrupted = asyncio.ensure_future(self._interrupted.wait())
        await asyncio.wait([work, interrupted], return_when=asyncio.FIRST_COMPLETED)
        interrupted.cancel()
        while not work.done():  # Until it is submitted, there is nothing to cancel.
            if self._executor is None:
                return Result(status="interrupted", error=f"The run {run} goes on elsewhere.")
            is_cancelled = await self._executor.cancel(run)
            await asyncio.wait([work], timeout=_ANSWER_SECONDS if is_cancelled else 0.2)
            if is_cancelled and not work.done():
                error = f"The run {run} is cancelled, though Temporal does not answer."
                return Result(status="interrupted", reason=CANCELLED, error=error)
        return work.result()


def _submitted(executor: Executor, job: Job, observers: Sequence[Observer]) -> Followed:
    run = Followed(job.run, lambda: executor.advance(job, observers), executor)
    observers = [run, *observers] if observers else []
    return run


def submit(executor: Executor, plan: Plan, inputs: Json, setup: launch.Setup) -> Followed:
    job = Job(plan=plan, run=os.urandom(6).hex(), inputs=inputs)
    return _submitted(executor, job, setup.observers)


def check_for_workers(reference: str, store: TraceStore | None) -> None:
    """Before a resume with an executor. Raises Invalid."""
    if os.path.isfile(reference):
        raise Invalid("A worker takes no trace file. Leave --temporal out.")
    started = stored.first_event_of(*locate(reference, store))
    if started and MANAGED in started.labels:
        raise Invalid("This run was started with --managed. Leave --temporal out.")


async def resume(
    reference: str,
    setup: launch.Setup,
    flags: Flags,
    overrides: Sequence[str] = (),
    say: str | None = None,
    executor: Executor | None = None,
) -> Run | Followed:
    """Here, or with `executor`. A run that is at work elsewhere takes the decisions there."""
    store, run = locate(reference, setup.store)
    is_running, decides = store.holder(run) == "process", flags != Flags()
    if is_running and (say is not None or (decides and overrides)):
        raise store.busy(run)
    if decides and (is_running or executor):
        seen = store.read(run).events
        if await decide(store, run, flags.decisions, reopens=True):
            relay = Relay(store, run, setup.observers, seen)
            return Followed(run, lambda: _followed(store, run, relay))
        flags = Flags()
    if executor is None:
        return await resuming.resume_here(store, run, setup, flags, overrides, say)
    trace = store.read(run).whole()
    before, here = RunState(trace.events), Path.cwd()
    files = Files(here, restored_sources(before.sources, Files(here)))
    plan = compile_plan(files, trace.start.workflow, trace.start.model, before.overrides)
    if say is not None:
        waits = bool(to_decide(before, is_running=False, reopens=True)) and not decides
        resuming.check_message(say, plan, waits)
        if not said_again(before, say):
            await send(store, run, Message(say, after_answer=True))
    job = Job(plan=plan, run=run, again=True, overrides=overrides)
    return _submitted(executor, job, setup.observers)


async def _followed(store: TraceStore, run: str, relay: Relay) -> Result:
    await relay.until()
    return stored.result_so_far(store.read(run), run, "The process that had the run has died.")
