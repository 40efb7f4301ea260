"""Blocking work, awaited."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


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
