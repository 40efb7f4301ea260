"""The executor that hands runs to workers, and follows them in their traces."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TypeVar

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import CancelledError, TerminatedError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from flowengine.errors import Invalid, TraceError
from flowengine.fleet.submission import Submission, Submissions, has_moved_on
from flowengine.fleet.temporal import RunWorkflow, Ticket, takeover_seconds, task_queue
from flowengine.runs import Budget, stored
from flowengine.runs.executor import CANCELLED, Executor, Job
from flowengine.runs.opening import checked_inputs
from flowengine.runs.results import Result
from flowengine.runs.run import INTERRUPTED
from flowengine.threads import in_thread
from flowengine.trace.codec import Trace
from flowengine.trace.follow import Relay
from flowengine.trace.journal import Observer
from flowengine.trace.postgres import PostgresStore
from flowengine.trace.postgres_session import DatabaseError
from flowengine.trace.store import RunBusy

T = TypeVar("T")
_OUTAGE_SECONDS = 600
_STOP_SECONDS = 10  # for a worker to hear of a cancellation and record it
_RETRYABLE = {
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.INTERNAL,
}


async def _with_retries(call: Callable[[], Awaitable[T]]) -> T:
    """Outlast a restart of either server: the run goes on without us."""
    for _ in range(_OUTAGE_SECONDS):
        try:
            return await call()
        except RPCError as error:
            if error.status not in _RETRYABLE:
                raise
        except (DatabaseError, TraceError):
            pass
        await asyncio.sleep(1)
    return await call()


async def _stored(call: Callable[[], T]) -> T:
    return await _with_retries(lambda: in_thread(call))


@asynccontextmanager
async def _relaying(relay: Relay) -> AsyncIterator[None]:
    """On leaving the block, the observers have seen all that is stored."""
    following = asyncio.ensure_future(_with_retries(lambda: relay.until(lambda update: False)))
    try:
        yield
    finally:
        following.cancel()
    with suppress(Invalid):
        await relay.until(lambda update: not update.lines)


class TemporalExecutor(Executor):
    """Cancelling a call of `advance` interrupts its run. If this process dies, the run goes on."""

    def __init__(self, client: Client, store: PostgresStore) -> None:
        self._client, self._store, self._submissions = client, store, Submissions(store)
        self._takeover_seconds = takeover_seconds()
        self._has_let_go = False

    async def advance(
        self, job: Job, observers: Sequence[Observer] = (), budgets: Sequence[Budget] = ()
    ) -> Result:
        events = await _stored(partial(self._store.events, job.run))
        if not events:
            checked_inputs(job.plan, job.inputs)
        elif not job.again and (
            result := await _stored(partial(stored.recorded_result, self._store, job.run))
        ):
            return result
        submission = Submission.of(job, len(events), budgets)
        try:
            async with (
                _relaying(Relay(self._store, job.run, observers, events))
                if observers
                else nullcontext()
            ):
                return await self._outcome(job.run, submission)
        except asyncio.CancelledError:
            if not self._has_let_go:
                await self._stop(job.run, reason=None)
            raise

    async def _outcome(self, run: str, submission: Submission) -> Result:
        ticket = Ticket(run, secrets.token_hex(12), self._takeover_seconds)
        problem: Invalid | None = None
        try:
            await self._submit(ticket, submission)
        except Invalid as error:
            problem = error
        except RPCError as error:
            problem = Invalid(f"Temporal does not take the run: {error.message}")
        except WorkflowFailureError as failure:
            if isinstance(failure.cause, CancelledError | TerminatedError):
                return await _stored(partial(self._seal, run, CANCELLED))
            cause = getattr(failure.cause, "cause", None) or failure.cause
            problem = Invalid(f"Temporal has given up on the run: {cause}")
        await _stored(partial(self._submissions.withdraw, run, ticket.handover))
        return await _stored(partial(self._result, run, submission.seen, problem))

    async def _submit(self, ticket: Ticket, submission: Submission) -> None:
        """Return when the run's workflow has ended. Its id lets one exist at a time."""
        start = partial(
            self._client.start_workflow,
            RunWorkflow.run,
            ticket,
            id=f"flow-{ticket.run}",
            task_queue=task_queue(),
            memo={"workflow": submission.workflow, "handover": ticket.handover},
        )
        while True:
            await _stored(partial(self._submissions.put, ticket.handover, ticket.run, submission))
            try:
                handle, is_ours = await _with_retries(start), True
            except WorkflowAlreadyStartedError as earlier:
                handle = self._handle(ticket.run, earlier.run_id)
                memo = await (await _with_retries(handle.describe)).memo()
                is_ours = memo.get("handover") == ticket.handover  # Its answer was lost.
            if not is_ours:  # Another submitter's comes first, and may leave nothing to do.
                await _stored(partial(self._submissions.withdraw, ticket.run, ticket.handover))
            try:
                rejection = await _with_retries(handle.result)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                continue  # Temporal has lost its data.
            except WorkflowFailureError:
                if is_ours:
                    raise
            else:
                if is_ours and rejection:
                    raise Invalid(rejection)
                if is_ours:
                    return
            events = await _stored(partial(self._store.events, ticket.run))
            if has_moved_on(events, submission.seen) and Trace("", events).ending:
                return

    def _handle(
        self, run: str, execution: str | None = None
    ) -> WorkflowHandle[RunWorkflow, str | None]:
        id = f"flow-{run}"
        return self._client.get_workflow_handle_for(RunWorkflow.run, id, run_id=execution)

    def _result(self, run: str, seen: int, problem: Invalid | None) -> Result:
        if problem and self._store.holder(run) == "process":
            raise self._store.busy(run)
        if problem and (isinstance(problem, RunBusy) or self._store.length(run) <= seen):
            raise problem
        if result := stored.recorded_result(self._store, run):
            return result
        cause = problem or "Another process has taken the run over."
        error = f"{cause}\nNo tool ran unrecorded. Go on with: flow resume {run}"
        so_far = stored.result_so_far(self._store.read(run), run, error)
        return replace(so_far, status="failed", error=error)

    async def cancel(self, run: str) -> bool:
        return await self._stop(run, CANCELLED)

    async def _stop(self, run: str, reason: str | None) -> bool:
        """Ask the worker; then, since there may be none that hears, take the run from it."""
        handle, patience = self._handle(run), timedelta(seconds=_STOP_SECONDS)
        with suppress(DatabaseError):
            if not await in_thread(partial(self._submissions.mark, run, pausing=reason is None)):
                return False
            with suppress(RPCError):
                await handle.cancel(rpc_timeout=patience)
                await in_thread(partial(self._submissions.announce_stop, run))
                deadline = time.monotonic() + _STOP_SECONDS
                while time.monotonic() < deadline and self._store.holder(run) == "process":
                    await asyncio.sleep(0.1)
            await in_thread(partial(self._seal, run, reason))
        with suppress(RPCError):
            await handle.terminate(reason=reason or "interrupted", rpc_timeout=patience)
        return True

    def _seal(self, run: str, reason: str | None) -> Result:
        """Record the end of a run that was stopped, unless a worker has."""
        store = self._store
        self._submissions.withdraw(run)
        if not store.length(run):
            message = "The run was cancelled before a worker took it; nothing ran."
            return Result(status="interrupted", reason=reason, error=message)
        with suppress(RunBusy, TraceError):
            if reason:
                stored.end(store, run, "interrupted", reason, INTERRUPTED)
        return stored.result_so_far(store.read(run), run, INTERRUPTED)

    def let_go(self) -> None:
        self._has_let_go = True
