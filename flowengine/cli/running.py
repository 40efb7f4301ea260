"""What `run`, `chat`, `resume`, `replay` and `fork` share: the terminal, signals and the exit."""

import asyncio
import atexit
import gc
import os
import shlex
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, TypeVar

from flowengine import children
from flowengine.cli import Output
from flowengine.cli.human import TerminalHuman, describe_wait
from flowengine.cli.options import load_env_files
from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs import Connections
from flowengine.runs.launch import Setup
from flowengine.runs.results import EXIT_CODES, Result, invalid_result
from flowengine.runs.run import Run
from flowengine.text import counted, printable
from flowengine.trace.events import for_people
from flowengine.trace.requests import excerpt
from flowengine.trace.store import TraceStore
from flowengine.values import as_text
from flowengine.views import wording
from flowengine.views.advice import decision_commands
from flowengine.views.progress import Progress, can_redraw

if TYPE_CHECKING:
    from flowengine.runs.executor import Executor
    from flowengine.runs.remote import Followed

T = TypeVar("T")
_MAX_WAITS_SHOWN = 20
_MAX_ERROR_CHARACTERS = 10_000
_EXIT_SECONDS, _QUEUED_SECONDS = 2, 3


def reserve_stdout() -> TextIO:
    """Prepare this process for tools, whose prints go to stderr. Returns the real stdout."""
    children.adopt()
    sys.stdout.flush()
    real = open(os.dup(1), "w", encoding="utf-8", errors="replace", newline="\n")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return real


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_warnings(plan: Plan) -> None:
    for warning in plan.warnings:
        say(f"{warning}\n")


def write_result(out: TextIO, text: str) -> None:
    """A pipe gets the text unchanged. For a terminal, control characters are escaped."""
    end = "" if text.endswith("\n") else "\n"
    try:
        out.write((printable(text) if out.isatty() else text) + end)
        out.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            Output.report_loss(error)
        with open(os.devnull, "wb") as nowhere:  # What is still buffered would fail again.
            os.dup2(nowhere.fileno(), out.fileno(), inheritable=False)


@contextmanager
def interrupting(
    interrupt: Callable[[], object], terminate: Callable[[], None] | None = None
) -> Iterator[None]:
    """Call these on the running loop at SIGINT and at SIGTERM. A second signal ends at once."""
    loop = asyncio.get_running_loop()
    numbers = [signal.SIGINT, signal.SIGTERM]

    def handle(received: int, _: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: os._exit(EXIT_CODES["interrupted"]))
        is_gentle = received == signal.SIGTERM
        loop.call_soon_threadsafe(terminate if terminate and is_gentle else interrupt)

    before = [signal.signal(number, handle) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Unlike `asyncio.run`, this does not wait for the tasks and threads of stuck tools."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete(work)


def exit_with(code: int) -> NoReturn:
    """Exit cleanly, so that tools' files are flushed, without waiting long for a stuck thread."""
    if Output.is_lost:
        code = EXIT_CODES["failed"]
    atexit._run_exitfuncs()
    children.end_all()
    watchdog = threading.Timer(_EXIT_SECONDS, os._exit, [code])
    watchdog.daemon = True
    watchdog.start()
    gc.freeze()  # Nothing is gained by collecting now.
    sys.exit(code)


async def open_executor(
    store: TraceStore, temporal: str | None, connections: Connections | None = None
) -> "Executor":
    """Raises Invalid."""
    if temporal is None:
        from flowengine.runs.local import LocalExecutor

        return LocalExecutor(store, connections)
    from flowengine.fleet import connect_executor

    return await connect_executor(temporal, store)


def progress_for_stderr() -> Progress:
    if not can_redraw(sys.stderr):
        return Progress()
    from flowengine.views.live import LiveProgress
    from flowengine.views.screen import Screen

    return LiveProgress(Screen(2, captures_prints=True))


def _report_queued(run: "Followed") -> None:
    if run.is_queued:
        say(f"run {run.reference}: waits for a free worker (`flow worker`); Ctrl-C cancels it")


def drive(
    launch: Callable[[Setup], "Run | Awaitable[Run | Followed]"],
    *,
    as_json: bool,
    quiet: bool = False,
    env_files: tuple[str, ...] = (),
    chat: bool = False,
) -> NoReturn:
    out = reserve_stdout()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress = Progress() if quiet else progress_for_stderr()
    human = TerminalHuman(progress, chat, None if as_json else lambda text: write_result(out, text))

    async def execute() -> tuple[Result, str]:
        load_env_files(env_files)
        begun = launch(Setup(observers=[] if quiet else [progress], human=human))
        run = await begun if isinstance(begun, Awaitable) else begun
        if not (isinstance(run, Run) or quiet):
            asyncio.get_running_loop().call_later(_QUEUED_SECONDS, _report_queued, run)
        with interrupting(run.interrupt), progress.shown():
            return await run.execute(), run.reference

    try:
        result, reference = run_to_end(execute())
    except Invalid as error:
        result, reference = invalid_result(error), ""
    except KeyboardInterrupt:
        result, reference = Result(status="interrupted", error="Interrupted; nothing ran."), ""
    if as_json:
        write_result(out, as_text(vars(result)))
    elif result.output is not None and not (chat and result.status == "completed"):
        write_result(out, wording.whole(result.output))
    _report(result, reference, quiet)
    exit_with(EXIT_CODES[result.status])


def _report(result: Result, reference: str, quiet: bool) -> None:
    if result.error and result.status == "failed":
        say(excerpt(result.error, _MAX_ERROR_CHARACTERS) or result.error)
    elif result.error:
        say(result.error)
    for item in result.pending[:_MAX_WAITS_SHOWN]:
        say(describe_wait(item))
        at = item["at"] if len(result.pending) > 1 else None
        for command in decision_commands(item["kind"], reference, at):
            say(f"  {command}")
    if (asking := len(for_people(result.pending))) > 1:
        say(f"{asking:,} are waiting; --all in place of --at decides all of a kind.")
    if result.run and (Output.is_lost or not quiet):
        cost = wording.cost_with_saving(result.cost_usd, result.cache_saved_usd)
        used = f"{counted(result.turns, 'turn')}, {counted(result.usage['total_tokens'], 'token')}"
        status = wording.with_reason(result.status, result.reason)
        say(f"{status}: {used}, {cost}. See it with: flow trace show {shlex.quote(reference)}")
