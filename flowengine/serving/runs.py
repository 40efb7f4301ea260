"""Served runs: accepting them, driving them to their ends, and deciding for them.

A request is written to the trace before it is answered. A run's task then only does what the trace
calls for, so a restart needs nothing but to make the tasks again.
"""

import asyncio
import sys
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from flowengine.errors import Invalid, TraceError
from flowengine.runs.executor import (
    CANCELLED,
    GRACE_SECONDS,
    Executor,
    Job,
    LocalExecutor,
    record_ending,
    recorded_result,
)
from flowengine.runtime.gate.credentials import without_credentials
from flowengine.serving import verdicts
from flowengine.serving.archive import Archive
from flowengine.serving.catalog import accepted_inputs
from flowengine.serving.errors import RequestError
from flowengine.text import counted, one_line, printable, suggest
from flowengine.threads import in_thread
from flowengine.trace.events import Event
from flowengine.trace.journal import Observer
from flowengine.trace.store import RunBusy
from flowengine.values import Json

T = TypeVar("T")
#: A caller who saw the event `waiting` may be a moment ahead of the run's own end.
_SETTLE_SECONDS = 2.0
_STOP_SECONDS = 15.0
_RECOUNT_SECONDS = 5.0
_LONGEST_RETRY_SECONDS = 10.0


def log(text: str) -> None:
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


async def blocking(function: Callable[..., T], *arguments: Any) -> T:
    return cast(T, await in_thread(partial(function, *arguments)))


@contextmanager
def store_errors() -> Iterator[None]:
    """The operator gets the cause, which names paths, and the caller does not."""
    try:
        yield
    except RunBusy:
        raise RequestError("still_running", "Another process has the run. Try again.") from None
    except (Invalid, TraceError) as error:
        log(str(error))
        message = "The server cannot reach its traces or workers, and its log says why. Try again."
        raise RequestError("unavailable", message) from None


class Notifier(Observer):
    """Wakes those who follow a run. They read the store, so a ring that is missed only delays."""

    def __init__(self) -> None:
        self.next = asyncio.Event()

    def event(self, event: Event) -> None:
        self.ring()

    def ring(self) -> None:
        self.next.set()
        self.next = asyncio.Event()


class Runs:
    def __init__(
        self, archive: Archive, executor: Executor, concurrency: int, waiting: int
    ) -> None:
        self.archive, self.is_closing = archive, False
        self._store, self._executor = archive.store, executor
        self._local = executor if isinstance(executor, LocalExecutor) else None
        self._concurrency, self._most_waiting = concurrency, waiting
        self._slots = asyncio.Semaphore(concurrency)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._advancing: set[str] = set()
        self._parked: set[str] = set()  # they wait for a person
        self._credentials: dict[str, Json] = {}  # the inputs that a run's trace hides
        self._enrolling, self._recounted = 0, -_RECOUNT_SECONDS
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._notifiers: WeakValueDictionary[str, Notifier] = WeakValueDictionary()

    def notifier(self, run: str) -> Notifier:
        return self._notifiers.setdefault(run, Notifier())

    @asynccontextmanager
    async def _alone(self, run: str | None) -> AsyncIterator[None]:
        async with self._locks.setdefault(run, asyncio.Lock()) if run else asyncio.Lock():
            with store_errors():
                yield

    async def recover(self) -> None:
        """Take up what an earlier server left. Raises Invalid."""
        for run, is_parked in (await blocking(self.archive.unended)).items():
            if is_parked:
                self._parked.add(run)
            else:
                log(f"run {run}: going on")
                self._schedule(run)

    async def start(self, workflow: str, given: Json, key: str | None = None) -> tuple[str, bool]:
        """The run's id, and whether this request started it."""
        if (plan := self.archive.catalog.get(workflow)) is None:
            name = one_line(workflow)
            hint = suggest(name, self.archive.catalog, "workflows")
            raise RequestError("not_found", f"There is no workflow `{name}`: {hint}.")
        inputs = accepted_inputs(plan, given)
        with store_errors():
            run = None if key is None else await blocking(self.archive.keyed_id, plan, key)
        async with self._alone(run):
            if run is not None and await blocking(self.archive.is_enrolled, run, plan, inputs):
                is_new = False
            else:
                await self._check_room()
                self._enrolling += 1
                try:
                    run, is_new = await blocking(self.archive.enroll, plan, inputs, run)
                finally:
                    self._enrolling -= 1
            if is_new:
                shown = without_credentials(plan, "inputs", inputs)
                if hidden := {name: inputs[name] for name in inputs if shown[name] != inputs[name]}:
                    self._credentials[run] = hidden
                log(f"run {run}: {workflow}")
            # Also for a repeat: the first request may have failed after its line was written.
            if is_new or (await self.status(run))["status"] == "queued":
                self._schedule(run)
        return run, is_new

    def _is_full(self) -> bool:
        queued = len(self._tasks) + self._enrolling - self._concurrency
        return max(queued, 0) + len(self._parked) >= self._most_waiting

    async def _check_room(self) -> None:
        if (
            self._is_full()
            and self._parked
            and time.monotonic() > self._recounted + _RECOUNT_SECONDS
        ):
            self._recounted = time.monotonic()  # `flow resume` may have ended some of them.
            counted_before = set(self._parked)
            self._parked -= counted_before - (await blocking(self.archive.unended)).keys()
        if self._is_full():
            raise RequestError(
                "busy",
                f"The server is at its limit of {counted(self._most_waiting, 'waiting run')}, "
                "and started nothing. Try again later, or decide or cancel runs that wait.",
            )

    async def status(self, run: str, wait: float = 0) -> Json:
        """`wait`: the most seconds to wait for the run to end, or to need a person."""
        if wait and (task := self._tasks.get(run)):
            await asyncio.wait([task], timeout=wait)
        with store_errors():
            return await blocking(self.archive.status, run)

    async def decide(self, run: str, decision: verdicts.Decision) -> None:
        with store_errors():
            await blocking(self.archive.opening, run)
        await self.status(run, _SETTLE_SECONDS)
        async with self._alone(run):
            trace = await blocking(self.archive.trace, run)
            if verdicts.new_events(trace, decision):
                if task := self._tasks.get(run):  # The run waits, so its task is all but done.
                    await asyncio.wait([task], timeout=_STOP_SECONDS)
                if run in self._tasks:
                    raise verdicts.still_running()
                try:
                    await blocking(verdicts.record, self._store, run, decision)
                finally:
                    self._schedule(run)

    async def cancel(self, run: str) -> None:
        async with self._alone(run):
            await blocking(self.archive.opening, run)
            was_running = await self._executor.cancel(run)
            if task := self._tasks.get(run):
                # A run that was cancelled on its way to Temporal has ended, but is still awaited.
                has_ended = await blocking(recorded_result, self._store, run)
                if has_ended or not (was_running and run in self._advancing):
                    task.cancel()
                await asyncio.wait([task], timeout=_STOP_SECONDS)
            try:
                if run in self._tasks:
                    raise RequestError("still_running", "The run has not ended yet. Try again.")
                ending = "interrupted", CANCELLED, "The run was cancelled."
                await blocking(record_ending, self._store, run, *ending)
            except (Invalid, TraceError):
                self._schedule(run)  # It is not cancelled, so it must not be forgotten.
                raise
            self._parked.discard(run)
            self._credentials.pop(run, None)
            self.notifier(run).ring()
            status = await self.status(run)
        if status["reason"] != CANCELLED:
            raise RequestError("conflict", f"The run has already ended as `{status['status']}`.")

    def _schedule(self, run: str) -> None:
        if run not in self._tasks and not self.is_closing:
            self._parked.discard(run)
            self._tasks[run] = asyncio.create_task(self._drive(run))
            self._tasks[run].add_done_callback(lambda _: self._tasks.pop(run))

    async def _drive(self, run: str) -> None:
        """Until the trace holds an ending: a store that is down, or a busy run, is tried again."""
        notifier, pause = self.notifier(run), 0.25
        while True:
            try:
                async with self._slots:
                    await self._advance(run, notifier)
                if result := await blocking(recorded_result, self._store, run):
                    break
                if self.is_closing:
                    return
            except RunBusy:
                pass
            except RequestError:  # Its trace has been deleted.
                return
            except (Invalid, TraceError) as error:
                log(f"run {run}: {error}")
                if await blocking(self.archive.is_damaged, run):
                    return
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_RETRY_SECONDS)
        if result.status == "waiting":
            self._parked.add(run)
        else:
            self._credentials.pop(run, None)
        log(f"run {run}: {result.status}" + (f" ({result.reason})" if result.reason else ""))
        if result.status in ("failed", "stopped"):
            log(result.error or "")
        notifier.ring()

    async def _advance(self, run: str, notifier: Notifier) -> None:
        name, started = await blocking(self.archive.opening, run)
        # The file store's own refusal would hold up the event loop.
        if self._local is not None and await blocking(self._store.is_running, run):
            raise RunBusy
        plan = self.archive.catalog[name]
        job = Job(
            plan=plan,
            run=run,
            inputs=started.inputs | self._credentials.get(run, {}),
            labels=started.labels,
        )
        self._advancing.add(run)
        try:
            await self._executor.advance(job, [notifier])
            return
        except (RunBusy, TraceError):
            raise
        except Invalid as error:
            problem = str(error)
        except Exception:
            log(traceback.format_exc())
            problem = "The run met a fault of flowengine. The server's log has it."
        finally:
            self._advancing.discard(run)
        await blocking(record_ending, self._store, run, "failed", None, problem)

    async def aclose(self) -> None:
        """Leave every run for the next server to go on with."""
        self.is_closing = True
        self._executor.let_go()
        for notifier in list(self._notifiers.values()):
            notifier.ring()
        for run, task in self._tasks.items():
            if not (self._local and run in self._advancing):
                task.cancel()
        if self._local and self._advancing:
            log(f"Waiting up to {GRACE_SECONDS:g} s for the calls in flight")
            self._local.wind_down()
            await asyncio.wait(self._tasks.values(), timeout=GRACE_SECONDS)
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_STOP_SECONDS)
