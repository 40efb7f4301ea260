"""A run's events as they reach the store."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from flowengine.serving.runs import Runs, blocking, store_errors

#: How long an event of another process, such as a worker, may go unseen.
_POLL_SECONDS = 0.5
_REST_SECONDS = 0.02


class Line(NamedTuple):
    seq: int
    type: str
    text: bytes
    is_ending: bool  # nothing follows unless somebody acts


def _read(runs: Runs, run: str, after: int) -> tuple[list[Line], bool]:
    texts, is_all = runs.archive.page_of_lines(run, after)
    lines = []
    for text in texts:
        event = json.loads(text)
        goes_on = (event.get("status"), event.get("reason")) == ("interrupted", None)
        is_ending = event["type"] == "run_finished" and not goes_on
        lines.append(Line(event["seq"], event["type"], text.rstrip(), is_ending))
    return lines, is_all


async def follow(runs: Runs, run: str, after: int) -> AsyncIterator[list[Line]]:
    """What each look at the store finds, which may be nothing, until the run ends or waits."""
    notifier = runs.notifier(run)
    while not runs.is_closing:
        rung, began = notifier.next, time.monotonic()
        with store_errors():
            lines, is_all = await blocking(_read, runs, run, after)
        took = time.monotonic() - began
        after += len(lines)
        yield lines
        if is_all and lines and lines[-1].is_ending:
            return
        if is_all:
            # A look at a long trace costs more, so it is taken less often.
            await asyncio.sleep(min(max(_REST_SECONDS, 4 * took), 2.0))
            with suppress(TimeoutError):
                await asyncio.wait_for(rung.wait(), _POLL_SECONDS)
