"""Ends the processes that tools start, even after this one is killed.

Each inherits a mark in its environment, by which it is found once its parent is gone. Run as a
script, this file is the watchdog: it waits for its pipe to close, and then ends what is marked.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

MARKS = "FLOW_STARTED_BY"
_MAX_SWEEPS = 5
_STARTS_A_PROCESS = frozenset(
    ["subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.system"]
)


def new_mark() -> str:
    return os.urandom(8).hex()


def with_marks(*marks: str) -> str:
    """Keeps the marks that this process inherited, since it may be another run's tool."""
    return " ".join([*os.environ.get(MARKS, "").split(), *marks])


def signal_group(leader: int, *, kill: bool) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL if kill else signal.SIGTERM)


def descendants(parent: int, recursive: bool = True) -> list[int]:
    import psutil

    with suppress(psutil.Error):
        return [child.pid for child in psutil.Process(parent).children(recursive)]
    return []


def kill_marked(mark: str, older: Iterable[int] = (), also: Iterable[int] = ()) -> None:
    """Skips `older`, which predate the mark, and kills `also` even if they lack it."""
    import psutil

    seen, to_kill = {os.getpid(), *older}, set(also)
    for _ in range(_MAX_SWEEPS):  # One of them may start another meanwhile.
        for pid in set(psutil.pids()) - seen:
            seen.add(pid)
            with suppress(psutil.Error, OSError):
                if mark in psutil.Process(pid).environ().get(MARKS, ""):
                    to_kill.add(pid)
        if not to_kill:
            return
        while to_kill:
            with suppress(psutil.Error):
                psutil.Process(to_kill.pop()).kill()


class Watchdog:
    """A process that outlives this one just long enough to kill those with its mark."""

    def __init__(self, mark: str) -> None:
        self.mark = mark
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, mark, os.pathsep.join(sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={name: value for name, value in os.environ.items() if name != MARKS},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def note(self, leader: int, *, alive: bool) -> None:
        """Track a process group, whose members may have dropped the mark."""
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(b"%d\n" % (leader if alive else -leader))

    def dismiss(self) -> None:
        self._process.kill()
        self._process.communicate()


class _OwnChildren:
    """The children of Python tools. Most tools start none, so the watchdog starts lazily."""

    def __init__(self) -> None:
        self.mark = new_mark()
        self.is_watching = self._has_spawned = False
        self._watchdog: Watchdog | None = None
        self._preexisting: list[int] = []

    def on_audit(self, event: str, arguments: object) -> None:
        if event in _STARTS_A_PROCESS and not self._has_spawned:
            self._has_spawned = True
            # A shell may have left children to this process, as for `flow run 2> >(tee log)`.
            self._preexisting = descendants(os.getpid(), recursive=False)
            self._watchdog = Watchdog(self.mark)

    def end(self) -> None:
        if self._watchdog:
            self._watchdog.dismiss()
            own = set(descendants(os.getpid(), recursive=False)).difference(self._preexisting)
            kill_marked(self.mark, also=own.union(*map(descendants, own)))


_own: _OwnChildren | None = None


def adopt() -> None:
    """Mark whatever this process starts from now on. For the CLI: a library owns no process."""
    global _own
    _own = _OwnChildren()
    os.environ[MARKS] = with_marks(_own.mark)


def guard() -> None:
    """Call before user code runs in this process, since it may start other processes."""
    if _own and not _own.is_watching:
        _own.is_watching = True
        sys.addaudithook(_own.on_audit)


def end_all() -> None:
    """Kill the processes that user code left running."""
    if _own:
        _own.end()


def _run_watchdog(mark: str, import_path: str) -> None:
    groups: set[int] = set()
    for leader in map(int, sys.stdin.buffer):
        if leader > 0:
            groups.add(leader)
        else:
            groups.discard(-leader)
    for leader in groups:
        signal_group(leader, kill=True)
    sys.path += import_path.split(os.pathsep)
    kill_marked(mark)


if __name__ == "__main__":
    _run_watchdog(*sys.argv[1:])
