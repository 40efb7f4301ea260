"""A worker: each attempt at a run is a heartbeating activity that goes through a LocalExecutor."""

import asyncio
import logging
import os
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from flowengine.errors import Invalid, TraceError
from flowengine.fleet.copies import Copies
from flowengine.fleet.submission import Submissions
from flowengine.fleet.temporal import ACTIVITY, ANNOUNCE_STOP, RunWorkflow, Ticket, task_queue
from flowengine.providers.retries import PatientRateLimiter
from flowengine.runs import Connections
from flowengine.runs.budgets import batch_budgets
from flowengine.runs.local import LocalExecutor
from flowengine.runs.results import Result
from flowengine.runs.stored import recorded_result
from flowengine.threads import in_thread
from flowengine.trace.postgres import Attempt, PostgresStore
from flowengine.trace.postgres_session import DatabaseError

#: For calls in flight at a shutdown. Kubernetes kills a process 30 seconds after SIGTERM.
_GRACE = timedelta(seconds=25)
#: Temporal Cloud bills each heartbeat. With three, one may be lost.
_HEARTBEATS_PER_TAKEOVER = 3
_HEARTBEAT_THROTTLE = timedelta(seconds=1)
_LOOK_SECONDS = 0.5
_AT_ONCE = timedelta(milliseconds=200)
_MAX_REJECTIONS = 5  # In a rolling update, another worker may have the right copy.
_MAX_MESSAGE = 4000


class _HandedOn(Exception):
    """The worker is shutting down."""


class FleetWorker:
    def __init__(
        self,
        client: Client,
        store: PostgresStore,
        concurrency: int,
        say: Callable[[str], None],
        quiet: bool,
    ) -> None:
        self._client, self._store, self._concurrency = client, store, concurrency
        self._warn, self._say = say, (lambda text: None) if quiet else say
        self._name = f"{os.getpid()}@{socket.gethostname()}"
        self._submissions, self._copies = Submissions(store), Copies(Path.cwd())
        self._connections = Connections()
        self._patient = Connections(PatientRateLimiter)  # A batch's rows wait out a rate limit.
        self._executors: dict[Attempt, LocalExecutor] = {}
        self._unwanted: set[Attempt] = set()
        self._is_leaving = False

    async def work_until(self, stop: asyncio.Event) -> None:
        """Raises Invalid if Temporal turns the worker away."""
        # It logs a traceback for every attempt that is to be retried.
        logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
        worker = Worker(
            self._client,
            task_queue=task_queue(),
            workflows=[RunWorkflow],
            activities=[self._advance, self._announce_stop],
            identity=self._name,
            max_concurrent_activities=self._concurrency,
            max_cached_workflows=0,  # Else a run's end waits for the worker that saw its start.
            max_heartbeat_throttle_interval=_HEARTBEAT_THROTTLE,
            # Each open poll of a worker that is paused swallows a task until that times out.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            disable_eager_activity_execution=True,
            graceful_shutdown_timeout=_GRACE,
        )
        polling = asyncio.ensure_future(worker.run())
        watching = asyncio.ensure_future(self._watch_handovers())
        polling.add_done_callback(lambda _: stop.set())
        self._say(f"worker {self._name}: takes runs from `{task_queue()}`, traces in {self._store}")
        await stop.wait()
        self._is_leaving = True
        for executor in self._executors.values():
            executor.wind_down()
        self._say(f"worker {self._name}: hands its runs on")
        with suppress(TimeoutError):  # Temporal itself may be gone.
            await asyncio.wait_for(worker.shutdown(), _GRACE.total_seconds() + 3)
        watching.cancel()
        await self._connections.aclose()
        await self._patient.aclose()
        if polling.done() and (error := polling.exception()):
            raise Invalid(f"Temporal gives this worker no runs: {error.__cause__ or error}")

    async def _watch_handovers(self) -> None:
        """One query for all of this worker's runs, where each would need frequent heartbeats."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if attempts := set(self._executors):
                with suppress(DatabaseError):
                    self._unwanted = await in_thread(partial(self._submissions.unwanted, attempts))

    @activity.defn(name=ANNOUNCE_STOP)
    async def _announce_stop(self, ticket: Ticket) -> None:
        with suppress(DatabaseError):
            await in_thread(partial(self._submissions.announce_stop, ticket.run, ticket.handover))

    @activity.defn(name=ACTIVITY)
    async def _advance(self, ticket: Ticket) -> str | None:
        """The rejection, if any. What this raises is in Temporal's history, and is retried."""
        info, about = activity.info(), f"run {ticket.run}"
        attempt = Attempt(ticket.handover, info.started_time)
        self._say(f"{about}: taken" + (f" (attempt {info.attempt})" if info.attempt > 1 else ""))
        try:
            result = await self._beating(ticket, attempt)
        except _HandedOn:
            self._say(f"{about}: handed on")
            raise ApplicationError("The worker shut down.", next_retry_delay=_AT_ONCE) from None
        except (TraceError, DatabaseError) as error:
            self._warn(f"{about}: left for another attempt: {error}")
            raise ApplicationError(str(error)[:_MAX_MESSAGE]) from None
        except Invalid as error:
            self._warn(f"{about}: refused. {error}")
            rejection = f"The worker {self._name} refuses the run. {error}"[:_MAX_MESSAGE]
            if info.attempt < _MAX_REJECTIONS:
                raise ApplicationError(rejection, next_retry_delay=_AT_ONCE) from None
            with suppress(DatabaseError):
                self._submissions.finish(attempt)
            return rejection
        except Exception as error:  # Its text could hold a piece of a conversation.
            self._warn(f"{about}: {traceback.format_exc()}")
            message = f"{type(error).__name__} on the worker {self._name}; see its log."
            raise ApplicationError(message, non_retryable=True) from None
        self._say(f"{about}: {result.status}" + (f" ({result.reason})" if result.reason else ""))
        return None

    async def _beating(self, ticket: Ticket, attempt: Attempt) -> Result:
        work = asyncio.ensure_future(self._attempt(ticket.run, attempt))
        interval, last = ticket.takeover_seconds / _HEARTBEATS_PER_TAKEOVER, time.monotonic()
        try:
            while not work.done():
                # Temporal delivers a cancellation in its answer to a heartbeat.
                if attempt in self._unwanted or time.monotonic() - last >= interval:
                    activity.heartbeat()
                    last = time.monotonic()
                await asyncio.wait([work], timeout=_LOOK_SECONDS)
            return work.result()
        except asyncio.CancelledError:
            executor = self._executors.get(attempt)
            if not (executor and self._is_cancelled(ticket) and await executor.cancel(ticket.run)):
                work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            self._say(f"run {ticket.run}: interrupted")
            raise
        finally:
            self._executors.pop(attempt, None)

    def _is_cancelled(self, ticket: Ticket) -> bool:
        """Whether somebody ends the run on purpose; else only this attempt is over."""
        why = activity.cancellation_details()
        with suppress(DatabaseError):
            if why and why.cancel_requested:
                return not self._submissions.is_pausing(ticket.handover)
        return False

    async def _attempt(self, run: str, attempt: Attempt) -> Result:
        store = self._store.during(attempt)
        if self._is_leaving:
            raise _HandedOn
        if (given := self._submissions.begin(attempt)) is None:
            if store.length(run) and (result := recorded_result(store, run)):
                return result  # Temporal never heard that an earlier attempt got this far.
            raise Invalid(
                f"{store} does not hold it: it was deleted, or the submitter's FLOW_DATABASE_URL "
                "names another database."
            )
        plan = self._copies.plan(given.workflow, given.files, given.model, given.overrides)
        events = store.events(run)
        job = given.job(plan, run, events)
        connections = self._patient if "batch" in given.labels else self._connections
        executor = LocalExecutor(store, connections)
        limits = {budget["key"]: budget["most"] for budget in given.budgets}
        pool = given.labels.get("pool") or given.labels.get("batch", "")
        async with batch_budgets(store, pool, limits) as budgets:
            self._executors[attempt] = executor
            result = await executor.advance(job, (), budgets)
            # A run reports a trace that it cannot write as its failure, but another attempt can.
            if result.status == "failed" and result != recorded_result(store, run):
                raise TraceError((result.error or "").partition("\n")[0])
        if (result.status, result.reason) == ("interrupted", None):
            raise _HandedOn
        self._submissions.finish(attempt)
        return result
