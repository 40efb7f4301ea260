"""Runs a child process in its own group, and ends it with all of its descendants."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import psutil

from flowengine import children
from flowengine.bindings.base import Resources, ToolError
from flowengine.bindings.output import Tail
from flowengine.bindings.scripts import Word, script_of

_INHERITED = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LC_ALL", "LC_CTYPE", "TZ",
    "TMPDIR", "TEMP", "TMP", "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT",
    "USERNAME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA",
    "PROGRAMFILES", "PROCESSOR_ARCHITECTURE",
)  # fmt: skip
_GRACE_SECONDS = 1.0


class Launch(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]  # on top of the minimal one
    cwd: Path
    joins_stderr: bool = False  # with stdout
    pass_fds: Sequence[int] = ()


def find_program(name: str, folders: Sequence[Path], env: Mapping[str, str]) -> str | None:
    """A bare name on PATH; a path from the first of the folders that has it."""
    if not os.path.dirname(name):
        found = shutil.which(name, path=env.get("PATH"))
        return found and os.path.abspath(found)
    paths = (str(folder / os.path.expanduser(name)) for folder in folders)
    found_paths = (shutil.which(path) or path for path in paths)
    return next(filter(os.path.isfile, found_paths), None)


def locate(argv: Sequence[str], env: Mapping[str, str], folder: Path, cwd: Path) -> Launch:
    """Find the program and its script. `folder` is that of the workflow file."""
    if not os.path.isdir(cwd):
        raise ToolError(f"There is no directory {cwd} to run `{argv[0]}` in.")
    if (program := find_program(argv[0], (folder, cwd), env)) is None:
        raise ToolError(f"There is no program `{argv[0]}`. Install it, or give its path.")
    words = [program, *argv[1:]]
    if (script := script_of([Word(word) for word in argv])) and not script.is_inline:
        beside = folder / argv[script.at]
        if os.path.isfile(beside) and not os.path.exists(cwd / argv[script.at]):
            words[script.at] = str(beside)
    return Launch(words, env, cwd)


class Child(asyncio.SubprocessProtocol):
    transport: asyncio.SubprocessTransport

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        loop = asyncio.get_running_loop()
        self._on_output, self.stderr = on_output, Tail()
        self.exited: asyncio.Future[None] = loop.create_future()
        #: It has exited, and nothing that it started holds its pipes any more.
        self.drained: asyncio.Future[None] = loop.create_future()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        (self._on_output if fd == 1 else self.stderr.add)(data)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)

    @property
    def stdin(self) -> asyncio.WriteTransport:
        return cast(asyncio.WriteTransport, self.transport.get_pipe_transport(0))

    @property
    def exit_description(self) -> str:
        code = self.transport.get_returncode() or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"


class _RunWatchdog(children.Watchdog):
    async def aclose(self) -> None:
        self.dismiss()
        children.kill_marked(self.mark)


def watchdog_of(resources: Resources) -> children.Watchdog:
    """The one watchdog of the runs that share these resources."""
    if _RunWatchdog not in resources:
        resources[_RunWatchdog] = _RunWatchdog(children.new_mark())
    return cast(_RunWatchdog, resources[_RunWatchdog])


@asynccontextmanager
async def running(
    launch: Launch, watchdog: children.Watchdog, on_output: Callable[[bytes], None]
) -> AsyncIterator[Child]:
    mark, older, child = children.new_mark(), psutil.pids(), Child(on_output)
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {**launch.env, children.MARKS: children.with_marks(watchdog.mark, mark)}
    try:
        await asyncio.get_running_loop().subprocess_exec(
            lambda: child,
            *launch.argv,
            env=env,
            cwd=launch.cwd,
            stderr=subprocess.STDOUT if launch.joins_stderr else subprocess.PIPE,
            pass_fds=launch.pass_fds,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ToolError(f"`{Path(launch.argv[0]).name}` could not be started: {cause}.") from None
    except asyncio.CancelledError:
        children.kill_marked(mark, older)
        raise
    pid, family = child.transport.get_pid(), list[int]()
    watchdog.note(pid, alive=True)
    try:
        yield child
    finally:
        try:
            if not child.exited.done():
                family = [pid, *children.descendants(pid)]
                if sys.platform != "win32":  # Let it tidy up, as git removes its lock.
                    children.signal_group(pid, kill=False)
                    await asyncio.wait([child.exited], timeout=_GRACE_SECONDS)
        finally:
            children.signal_group(pid, kill=True)
            children.kill_marked(mark, older, family)
            watchdog.note(pid, alive=False)
            try:
                await asyncio.wait([child.drained], timeout=_GRACE_SECONDS)
            finally:
                with suppress(OSError):
                    child.transport.close()
