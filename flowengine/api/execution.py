"""One call of the API: from its arguments to a run, and from the run's end to a result."""

import os
import weakref
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from flowengine import host
from flowengine.api.output import OutputType
from flowengine.api.workflow import (
    LoadOptions,
    PathLike,
    Tools,
    Workflow,
    load,
    overrides_of,
    program_of,
    with_additions,
)
from flowengine.bindings.python_values import jsonable
from flowengine.errors import Invalid
from flowengine.runs import launch, remote
from flowengine.runs.decisions import Flags
from flowengine.runs.results import Result
from flowengine.runs.run import Run
from flowengine.threads import in_thread
from flowengine.trace.journal import Observer
from flowengine.trace.locate import default_store, locate
from flowengine.trace.store import TraceStore
from flowengine.values import as_text

Script = Sequence[Any] | Mapping[str, Sequence[Any]]
Definition = PathLike | Mapping[str, Any] | Workflow[Any]

#: The store of each living result, by its `id`, since the program may change its directory.
_stores: dict[int, TraceStore] = {}


class RunOptions(LoadOptions, total=False):
    deps: object
    script: Script | None
    say: str | None


class ResumeOptions(TypedDict, total=False):
    approve: bool
    arguments: Mapping[str, Any] | None
    deny: str | None
    answer: object
    say: str | None
    rerun: bool
    skip: bool
    at: str | None
    all: bool
    by: str | None
    set: Mapping[str, Any] | None
    tools: Tools | None
    deps: object
    script: Script | None


@dataclass
class Execution:
    run: Run | remote.Followed
    store: TraceStore
    output: OutputType | None

    async def result(self) -> Result:
        result = await self.run.execute()
        result = self.output.typed(result) if self.output else result
        _stores[id(result)] = self.store
        weakref.finalize(result, _stores.pop, id(result)).atexit = False
        return result


@asynccontextmanager
async def hosted() -> AsyncIterator[None]:
    host.enter_run()
    try:
        yield
    finally:
        if closers := host.leave_run():
            await in_thread(lambda: [close() for close in closers])


def _setup(
    store: TraceStore, options: RunOptions | ResumeOptions, observers: Sequence[Observer]
) -> launch.Setup:
    setup = launch.Setup(store=store, observers=observers, deps=options.get("deps"))
    if (script := options.get("script")) is None:
        return setup
    from flowengine.testing.given_script import script_from

    return replace(setup, script=script_from(jsonable(script)))


async def start(
    path: Definition,
    inputs: Mapping[str, Any] | None,
    output: object,
    options: RunOptions,
    observers: Sequence[Observer] = (),
) -> Execution:
    """Raises Invalid."""
    model, settings, tools = options.get("model"), options.get("set"), options.get("tools")
    if not isinstance(path, Workflow):
        workflow = load(path, model=model, set=settings, tools=tools, output=output)
    elif model or settings:
        raise Invalid("Pass `model` and `set` to `load`, which has checked this workflow.")
    else:
        workflow = with_additions(path, tools, output)
    given, store = {name: jsonable(v) for name, v in (inputs or {}).items()}, default_store()
    setup = _setup(store, options, observers)
    run = launch.start(workflow._plan, given, setup, say=options.get("say"))
    return Execution(run, store, workflow._output)


async def go_on(
    run: PathLike | Result,
    output: object,
    options: ResumeOptions,
    observers: Sequence[Observer] = (),
) -> Execution:
    """Raises Invalid."""
    answer = options.get("answer")
    flags = Flags(
        approve=options.get("approve", False),
        arguments=jsonable(options.get("arguments")) or (),
        deny=options.get("deny"),
        answer=None if answer is None else as_text(jsonable(answer)),  # such as 2, for `[1, 2]`
        rerun=options.get("rerun", False),
        skip=options.get("skip", False),
        at=options.get("at"),
        all=options.get("all", False),
        by=options.get("by"),
    )
    kind = None if output is None else OutputType(output)
    if isinstance(run, Result) and run.run is None:
        raise Invalid(f"This result is `{run.status}`, and has no run to go on with: {run.error}")
    reference = (run.run or "") if isinstance(run, Result) else os.fspath(run)
    store, run_id = locate(reference, _stores.get(id(run)))
    program = program_of(options.get("tools"), kind)
    setup = replace(_setup(store, options, observers), program=program)
    setup = replace(setup, check_plan=kind.check) if kind else setup
    overrides = overrides_of(options.get("set"))
    resumed = await remote.resume(run_id, setup, flags, overrides, options.get("say"))
    return Execution(resumed, store, kind)
