"""`stream` and `stream_resume`: a run's events and text as they come."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from flowengine.api.execution import (
    Definition,
    Execution,
    ResumeOptions,
    RunOptions,
    go_on,
    hosted,
    start,
)
from flowengine.api.workflow import PathLike, check_keywords
from flowengine.bindings.python_values import jsonable
from flowengine.errors import Invalid
from flowengine.runs.results import Result, invalid_result
from flowengine.trace.codec import to_line
from flowengine.trace.events import Event
from flowengine.trace.journal import Observer
from flowengine.values import Json
from flowengine.views.text_stream import TextStream

Stream = AsyncGenerator[dict[str, Any], None]
_Begin = Callable[[Sequence[Observer]], Awaitable[Execution]]

#: A loop holds its tasks weakly, and one whose reader has left must still close its trace.
_tasks: set[asyncio.Task[Result]] = set()


class _Events(Observer):
    def __init__(self, emit: Callable[[Json], None]) -> None:
        self._emit = emit

    def history(self, events: Sequence[Event]) -> None:
        pass

    def event(self, event: Event) -> None:
        self._emit(json.loads(to_line(event)))


async def _streamed(begin: _Begin) -> Stream:
    items: asyncio.Queue[Json | None] = asyncio.Queue()

    async def work() -> Result:
        async with hosted():
            try:
                execution = await begin([TextStream(items.put_nowait), _Events(items.put_nowait)])
            except Invalid as error:
                return invalid_result(error)
            return await execution.result()

    _tasks.add(task := asyncio.create_task(work()))
    task.add_done_callback(_tasks.discard)
    task.add_done_callback(lambda _: items.put_nowait(None))
    try:
        while (item := await items.get()) is not None:
            yield item
    finally:
        if task.cancel():
            await asyncio.wait([task])
    yield {"type": "result", **jsonable(vars(task.result()))}


def stream(
    path: Definition,
    inputs: Mapping[str, Any] | None = None,
    *,
    output: object = None,
    **options: Unpack[RunOptions],
) -> Stream:
    """As `arun`, with its events, its text and last its result. Closing it interrupts the run."""
    check_keywords("stream", options, RunOptions)
    return _streamed(partial(start, path, inputs, output, options))


def stream_resume(
    run: PathLike | Result, *, output: object = None, **options: Unpack[ResumeOptions]
) -> Stream:
    """As `aresume`, with what happens from now on."""
    check_keywords("stream_resume", options, ResumeOptions)
    return _streamed(partial(go_on, run, output, options))
