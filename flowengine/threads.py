"""Work of the user's, kept from holding up the engine."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_owns_process = False


async def in_thread(work: Callable[[], Any]) -> Any:
    """Run in a daemon thread of its own, so that stuck work blocks neither others nor the exit."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(value: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, error))

    def run() -> None:
        value, failure = None, None
        try:
            value = work()
        except BaseException as error:
            failure = error
        with suppress(RuntimeError):  # The run has ended without it.
            loop.call_soon_threadsafe(deliver, value, failure)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    value, error = await outcome
    if error:
        raise error
    return value


def own_process() -> None:
    """For the CLI. A library's caller has objects that are bound to its own event loop."""
    global _owns_process
    _owns_process = True


@cache
def _side_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def apart(work: Coroutine[Any, Any, T]) -> T:
    """Run as a task that is cancelled with its caller, and is then not waited for.

    In the CLI it runs on a second loop, so that timeouts hold even if it blocks.
    """
    loop = _side_loop() if _owns_process else asyncio.get_running_loop()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
