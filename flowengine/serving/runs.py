"""Served runs: accepting them, driving them to their ends, and deciding for them.

A request is written to the trace before it is answered. A run's task then only does what the trace
calls for, so a restart needs nothing but to make the tasks again.
"""

import asyncio
import sys
import traceback
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from weakref import WeakValueDictionary

from flowengine.errors import Invalid, TraceError
from flowengine.runs import stored
from flowengine.runs.decisions import (
    BadAnswer,
    BadArguments,
    Conflict,
    Decision,
    NotAskedYet,
    decide,
)
from flowengine.runs.executor import CANCELLED, GRACE_SECONDS, Executor, Job
from flowengine.runs.messages import BadMessage, Message, TooMany, send
from flowengine.runs.results import Result
from flowengine.serving.access import ANYONE, Caller
from flowengine.serving.archive import Archive
from flowengine.serving.catalog import accepted_inputs, check_first_message
from flowengine.serving.errors import RequestError, invalid
from flowengine.serving.feed import Feed
from flowengine.serving.hidden_inputs import HiddenInputs
from flowengine.serving.rates import DEFAULT_RATE, MessageRates
from flowengine.text import counted, one_line, printable, suggest
from flowengine.threads import in_thread
from flowengine.trace.follow import Update, follow
from flowengine.trace.store import RunBusy
from flowengine.values import Json

_STOP_SECONDS = 15.0
_MAX_RETRY_SECONDS = 10.0


def log(text: str) -> None:
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def store_errors() -> Iterator[None]:
    """The operator gets the cause, which names paths, and the caller does not."""
    try:
        yield
    except RunBusy as error:
        # The store's own message names its path.
        cause = str(error) if isinstance(error, NotAskedYet) else "Another process has the run."
        raise RequestError("still_running", f"{cause} Try again.") from None
    except Conflict as error:
        raise RequestError("conflict", str(error)) from None
    except BadAnswer as error:
        raise invalid(("text", str(error))) from None
    except BadMessage as error:
        raise invalid(("message", str(error))) from None
    except TooMany as error:
        raise RequestError("busy", f"{error} Send this one again when it has.") from None
    except BadArguments as error:
        raise invalid(("arguments", str(error))) from None
    except (Invalid, TraceError) as error:
        log(str(error))
        message = "The server cannot reach its traces or workers, and its log says why. Try again."
        raise RequestError("unavailable", message) from None


def _log_ending(result: Result) -> None:
    log(f"run {result.run}: {result.status}" + (f" ({result.reason})" if result.reason else ""))
    if result.status in ("failed", "stopped"):
        log(result.error or "")


class Runs:
    def __init__(
        self,
        archive: Archive,
        executor: Executor,
        concurrency: int,
        waiting: int,
        message_rate: int = DEFAULT_RATE,
    ) -> None:
        self.archive, self.is_closing = archive, False
        self.rates = MessageRates(message_rate)
        self._store, self._executor = archive.store, executor
        self._concurrency, self._max_waiting = concurrency, waiting
        self._slots = asyncio.Semaphore(concurrency)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._advancing: set[str] = set()
        self._nudged: set[str] = set()  # written to since their tasks last looked
        self._credentials = HiddenInputs()
        self._enrolling = 0
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()

    def feed(self, run: str) -> Feed:
        return self._feeds.setdefault(run, Feed())

    @asynccontextmanager
    async def _alone(self, run: str | None) -> AsyncIterator[None]:
        async with self._locks.setdefault(run, asyncio.Lock()) if run else asyncio.Lock():
            with store_errors():
                yield

    async def recover(self) -> None:
        """Take up what an earlier server left. Raises Invalid."""
        for run in await in_thread(self.archive.active):
            log(f"run {run}: going on")
            self._schedule(run)

    async def start(
        self,
        workflow: str,
        given: Json,
        key: str | None = None,
        caller: Caller = ANYONE,
        message: Message | None = None,
    ) -> tuple[str, bool]:
        """The run's id, and whether this request started it."""
        if (plan := self.archive.catalog.get(workflow)) is None:
            name = one_line(workflow)
            hint = suggest(name, self.archive.catalog, "workflows")
            raise RequestError("not_found", f"There is no workflow `{name}`: {hint}.")
        inputs = accepted_inputs(plan, given)
        check_first_message(plan, message is not None)
        with store_errors():
            run = None if key is None else await in_thread(self.archive.keyed_id, plan, key, caller)
        async with self._alone(run):
            if run is not None and await in_thread(self.archive.is_enrolled, run, plan, inputs):
                is_new = False
            else:
                self._check_room()
                self._enrolling += 1
                try:
                    run, is_new = await in_thread(
                        self.archive.enroll, plan, inputs, run, caller, message
                    )
                finally:
                    self._enrolling -= 1
            if is_new:
                self._credentials.keep(run, plan, inputs)
                log(f"run {run}: {workflow}")
            elif message:  # A crash may have come between the run's first line and its message.
                await self._send(run, message)
            # Also for a repeat: the first request may have failed after its line was written.
            if is_new or (await self.status(run))["status"] == "queued":
                self._schedule(run)
        return run, is_new

    def _check_room(self) -> None:
        if len(self._tasks) + self._enrolling - self._concurrency >= self._max_waiting:
            raise RequestError(
                "busy",
                f"The server is at its limit of {counted(self._max_waiting, 'queued run')}, "
                "and started nothing. Try again later.",
            )

    async def status(self, run: str, wait: float = 0) -> Json:
        """`wait`: the most seconds to wait for the run to end, or to need a person."""
        if wait and (task := self._tasks.get(run)):
            await asyncio.wait([task], timeout=wait)
        with store_errors():
            return await in_thread(self.archive.status, run)

    async def follow(self, run: str, after: int) -> AsyncIterator[Update]:
        """Until there has been news, and the run ends or waits."""
        has_news = False
        with store_errors():
            async for update in follow(self._store, run, after, self.feed(run)):
                yield update
                has_news |= bool(update.lines)
                if self.is_closing or (has_news and update.is_at_rest and run not in self._tasks):
                    return

    async def decide(self, run: str, decisions: Sequence[Decision]) -> None:
        async with self._alone(run):
            await in_thread(self.archive.opening, run)
            try:
                await decide(self._store, run, lambda pending: decisions)
            finally:
                self._nudge(run)

    async def say(self, run: str, message: Message) -> None:
        if run not in self._tasks:
            self._check_room()
        async with self._alone(run):
            await self._send(run, message)

    async def _send(self, run: str, message: Message) -> None:
        try:
            await send(self._store, run, message, self._executor)
        finally:
            self._nudge(run)

    def _nudge(self, run: str) -> None:
        """After a request that may have written to the trace, as even one that failed may have."""
        self._nudged.add(run)
        self._schedule(run)
        self.feed(run).notify()

    async def cancel(self, run: str) -> None:
        async with self._alone(run):
            await in_thread(self.archive.opening, run)
            was_running = await self._executor.cancel(run)
            if task := self._tasks.get(run):
                # A run that was cancelled on its way to Temporal has ended, but is still awaited.
                has_ended = await in_thread(stored.recorded_result, self._store, run)
                if has_ended or not (was_running and run in self._advancing):
                    task.cancel()
                await asyncio.wait([task], timeout=_STOP_SECONDS)
            try:
                if run in self._tasks:
                    raise RequestError("still_running", "The run has not ended yet. Try again.")
                message = "The run was cancelled."
                await in_thread(stored.end, self._store, run, "interrupted", CANCELLED, message)
            except (Invalid, TraceError):
                self._schedule(run)  # It is not cancelled, so it must not be forgotten.
                raise
            self._credentials.forget(run)
            self.feed(run).notify()
            status = await self.status(run)
        if status["reason"] != CANCELLED:
            raise RequestError("conflict", f"The run has already ended as `{status['status']}`.")

    def _schedule(self, run: str) -> None:
        if run not in self._tasks and not self.is_closing:
            task = self._tasks[run] = asyncio.create_task(self._drive(run))
            task.add_done_callback(lambda _: self._forget(run))

    def _forget(self, run: str) -> None:
        if not self._tasks.pop(run).cancelled() and run in self._nudged:
            self._schedule(run)
        self.feed(run).notify()

    async def _ending(self, run: str) -> Result | None:
        self._nudged.discard(run)
        return await in_thread(self.archive.ending, run)

    async def _drive(self, run: str) -> None:
        """Until the trace holds an ending: a store that is down, or a busy run, is tried again."""
        pause, feed = 0.25, self.feed(run)
        while True:
            is_nudged = False
            try:
                if (result := await self._ending(run)) is None:
                    with feed.hearing_all():
                        async with self._slots:
                            await self._advance(run)
                    is_nudged = run in self._nudged
                    if result := await self._ending(run):
                        _log_ending(result)
                if result and run not in self._nudged:
                    break
                if self.is_closing:
                    return
            except RunBusy:
                pass
            except RequestError:  # Its trace has been deleted.
                return
            except (Invalid, TraceError) as error:
                log(f"run {run}: {error}")
                if await in_thread(self.archive.is_damaged, run):
                    return
            if not (is_nudged or run in self._nudged):
                with suppress(TimeoutError):
                    await asyncio.wait_for(feed.next.wait(), pause)
                pause = min(pause * 2, _MAX_RETRY_SECONDS)
        if result.status != "waiting":
            self._credentials.note_end(run)

    async def _job(self, run: str) -> Job:
        name, started = await in_thread(self.archive.opening, run)
        plan = self.archive.catalog[name]
        inputs = started.inputs | self._credentials.of(run)
        return Job(plan=plan, run=run, inputs=inputs, labels=started.labels)

    async def _advance(self, run: str) -> None:
        job = await self._job(run)
        self._advancing.add(run)
        try:
            await self._executor.advance(job, [self.feed(run)])
            return
        except (RunBusy, TraceError):
            raise
        except Invalid as error:
            problem = str(error)
        except Exception:
            log(traceback.format_exc())
            problem = "The run met a bug in flowengine. The server's log has it."
        finally:
            self._advancing.discard(run)
        await in_thread(lambda: stored.end(self._store, run, "failed", None, problem))

    async def aclose(self) -> None:
        """Leave every run for the next server to go on with."""
        self.is_closing = True
        self._executor.let_go()
        for feed in list(self._feeds.values()):
            feed.notify()
        is_patient = self._executor.wind_down()
        for run, task in self._tasks.items():
            if not (is_patient and run in self._advancing):
                task.cancel()
        if is_patient and self._advancing:
            log(f"Waiting up to {GRACE_SECONDS:g} s for the calls in flight")
            await asyncio.wait(self._tasks.values(), timeout=GRACE_SECONDS)
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_STOP_SECONDS)
