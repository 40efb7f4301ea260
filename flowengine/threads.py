"""Work of the user's, kept from holding up the engine."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple, cast

from flowengine import host

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_MAX_IDLE_THREADS = 128
_EXIT_SECONDS = 0.1  # for a thread that has delivered its result
_idle: list["SimpleQueue[Callable[[], None]]"] = []


def _serve(inbox: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _MAX_IDLE_THREADS:
            return
        _idle.append(inbox)


def _hand_over(job: Callable[[], None]) -> threading.Thread | None:
    """The standard pool will not do: it has a size, and its threads are joined at the exit.

    In somebody else's program no thread is kept, and this gives the one that ends with the job.
    """
    if not host.owns_process:
        thread = threading.Thread(target=job, daemon=True)
        thread.start()
        return thread
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put(job)
    return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run in a daemon thread to itself, so that stuck work blocks neither others nor the exit."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(value: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, error))

    def run() -> None:
        value, failure = None, None
        try:
            value = work(*arguments)
        except BaseException as error:
            failure = error
        with suppress(RuntimeError):  # The run has ended without it.
            loop.call_soon_threadsafe(deliver, value, failure)

    thread = _hand_over(partial(contextvars.copy_context().run, run))
    value, error = await outcome
    if thread:
        thread.join(_EXIT_SECONDS)
    if error:
        raise error
    return cast(T, value)


@cache
def _side_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def apart(work: Coroutine[Any, Any, T]) -> T:
    """Run as a task that is cancelled with its caller, and is then not waited for.

    In the CLI it runs on a second loop, so that timeouts hold even if it blocks.
    """
    loop = _side_loop() if host.owns_process else asyncio.get_running_loop()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
