"""The Python API. A run's errors come back in its result; only `load` raises."""

import asyncio
import os
import weakref
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec

from flowengine.bindings.python_values import jsonable
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_file
from flowengine.errors import Invalid
from flowengine.runs import launch, remote
from flowengine.runs.decisions import Flags
from flowengine.runs.results import Result, invalid_result
from flowengine.runs.run import Run
from flowengine.trace.locate import default_store, locate
from flowengine.trace.store import TraceStore
from flowengine.values import as_text, encode

PathLike = str | os.PathLike[str]
P = ParamSpec("P")

#: The store of each living result, by its `id`, since the program may change its directory.
_stores: dict[int, TraceStore] = {}


class Workflow:
    """A checked workflow, which `run` and `arun` take in place of a path."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.name = plan.root.name
        self.description = plan.root.description
        self.inputs: Mapping[str, Mapping[str, Any]] = plan.root.inputs
        self.warnings = [str(warning) for warning in plan.warnings]

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"


def _overrides(settings: Mapping[str, Any] | None) -> list[str]:
    given = (settings or {}).items()
    return [f"{path}={encode(jsonable(value)).decode()}" for path, value in given]


def load(
    path: PathLike, *, model: str | None = None, set: Mapping[str, Any] | None = None
) -> Workflow:
    """Check a workflow file. Raises ValueError, whose text holds all of its errors."""
    return Workflow(compile_file(path, model, _overrides(set)))


async def arun(
    path: PathLike | Workflow,
    inputs: Mapping[str, Any] | None = None,
    *,
    model: str | None = None,
    set: Mapping[str, Any] | None = None,
) -> Result:
    """Run a workflow. `model` and `set` are the flags, as in `{"stop.max_turns": 9}`."""
    try:
        if isinstance(path, Workflow) and (model or set):
            raise Invalid("Pass `model` and `set` to `load`, which has checked this workflow.")
        workflow = path if isinstance(path, Workflow) else load(path, model=model, set=set)
        given = {name: jsonable(value) for name, value in (inputs or {}).items()}
        store = default_store()
        started = launch.start(workflow._plan, given, launch.Setup(store=store))
    except Invalid as error:
        return invalid_result(error)
    return await _executed(started, store)


async def aresume(
    run: PathLike | Result,
    *,
    approve: bool = False,
    deny: str | None = None,
    answer: str | None = None,
    say: str | None = None,
    rerun: bool = False,
    skip: bool = False,
    at: str | None = None,
    all: bool = False,
    set: Mapping[str, Any] | None = None,
) -> Result:
    """Go on with a run, named as on the command line or by its result. Options are its flags."""
    reference = (run.run or "") if isinstance(run, Result) else os.fspath(run)
    answer = None if answer is None else as_text(jsonable(answer))  # such as 2, for `[1, 2]`
    flags = Flags(approve=approve, deny=deny, answer=answer, rerun=rerun, skip=skip, at=at, all=all)
    try:
        store, run_id = locate(reference, _stores.get(id(run)))
        setup = launch.Setup(store=store)
        resumed = await remote.resume(run_id, setup, flags, _overrides(set), say)
    except Invalid as error:
        return invalid_result(error)
    return await _executed(resumed, store)


async def _executed(run: Run | remote.Followed, store: TraceStore) -> Result:
    result = await run.execute()
    _stores[id(result)] = store
    weakref.finalize(result, _stores.pop, id(result)).atexit = False
    return result


def _blocking(function: Callable[P, Coroutine[Any, Any, Result]]) -> Callable[P, Result]:
    @wraps(function, assigned=("__module__", "__doc__"))
    def blocking(*arguments: P.args, **options: P.kwargs) -> Result:
        work = function(*arguments, **options)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # A notebook's cell runs inside a loop already.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, work).result()
        return asyncio.run(work)

    blocking.__name__ = blocking.__qualname__ = function.__name__.removeprefix("a")
    return blocking


run = _blocking(arun)
resume = _blocking(aresume)
