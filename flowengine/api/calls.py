"""`run` and `resume`, to call and to await."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Unpack, overload

from flowengine.api.execution import (
    Definition,
    Execution,
    ResumeOptions,
    RunOptions,
    go_on,
    hosted,
    start,
)
from flowengine.api.workflow import Output, PathLike, Workflow, check_keywords
from flowengine.errors import Invalid
from flowengine.runs.results import Result, invalid_result

Inputs = Mapping[str, Any] | None
_Begin = Callable[[], Awaitable[Execution]]


async def _executed(begin: _Begin) -> Result:
    async with hosted():
        try:
            execution = await begin()
        except Invalid as error:
            return invalid_result(error)
        return await execution.result()


def _on_a_new_loop(begin: _Begin) -> Result:
    # With a factory, the thread's own event loop stays as it is.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(_executed(begin))


def _blocking(begin: _Begin) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's cell runs inside a loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, _on_a_new_loop, begin).result()
    return _on_a_new_loop(begin)


@overload
async def arun(
    path: Definition, inputs: Inputs = None, *, output: type[Output], **options: Unpack[RunOptions]
) -> Result[Output]: ...
@overload
async def arun(
    path: Workflow[Output],
    inputs: Inputs = None,
    *,
    output: None = None,
    **options: Unpack[RunOptions],
) -> Result[Output]: ...
@overload
async def arun(
    path: Definition, inputs: Inputs = None, *, output: object = None, **options: Unpack[RunOptions]
) -> Result[Any]: ...
async def arun(
    path: Definition, inputs: Inputs = None, *, output: object = None, **options: Unpack[RunOptions]
) -> Result[Any]:
    """Run a workflow. Cancelling it interrupts the run, which can be resumed."""
    check_keywords("arun", options, RunOptions)
    return await _executed(partial(start, path, inputs, output, options))


@overload
def run(
    path: Definition, inputs: Inputs = None, *, output: type[Output], **options: Unpack[RunOptions]
) -> Result[Output]: ...
@overload
def run(
    path: Workflow[Output],
    inputs: Inputs = None,
    *,
    output: None = None,
    **options: Unpack[RunOptions],
) -> Result[Output]: ...
@overload
def run(
    path: Definition, inputs: Inputs = None, *, output: object = None, **options: Unpack[RunOptions]
) -> Result[Any]: ...
def run(
    path: Definition, inputs: Inputs = None, *, output: object = None, **options: Unpack[RunOptions]
) -> Result[Any]:
    """Run a workflow, and wait for its result."""
    check_keywords("run", options, RunOptions)
    return _blocking(partial(start, path, inputs, output, options))


@overload
async def aresume(
    run: PathLike | Result, *, output: type[Output], **options: Unpack[ResumeOptions]
) -> Result[Output]: ...
@overload
async def aresume(
    run: PathLike | Result, *, output: object = None, **options: Unpack[ResumeOptions]
) -> Result[Any]: ...
async def aresume(
    run: PathLike | Result, *, output: object = None, **options: Unpack[ResumeOptions]
) -> Result[Any]:
    """Go on with a run, named as on the command line or by its result."""
    check_keywords("aresume", options, ResumeOptions)
    return await _executed(partial(go_on, run, output, options))


@overload
def resume(
    run: PathLike | Result, *, output: type[Output], **options: Unpack[ResumeOptions]
) -> Result[Output]: ...
@overload
def resume(
    run: PathLike | Result, *, output: object = None, **options: Unpack[ResumeOptions]
) -> Result[Any]: ...
def resume(
    run: PathLike | Result, *, output: object = None, **options: Unpack[ResumeOptions]
) -> Result[Any]:
    """Go on with a run, and wait for its result."""
    check_keywords("resume", options, ResumeOptions)
    return _blocking(partial(go_on, run, output, options))
