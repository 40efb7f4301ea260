"""Whose process this is. Inside somebody else's program, nothing outlasts the last run."""

import threading
from collections.abc import Callable

#: The CLI sets it. A library's caller has its own imports, logging, threads and event loop.
owns_process = False

#: Each puts a shared thing out of use at once, and gives the slower work of closing it.
Release = Callable[[], Callable[[], object]]

_lock = threading.Lock()
_runs = 0
_releases: dict[Release, None] = {}


def release_when_idle(release: Release) -> None:
    """For what the runs of a process share, such as a database's connection."""
    _releases[release] = None


def enter_run() -> None:
    global _runs
    with _lock:
        _runs += 1


def leave_run() -> list[Callable[[], object]]:
    """What there is to close, if that was the last."""
    global _runs
    with _lock:
        _runs -= 1
        return [] if _runs or owns_process else [release() for release in list(_releases)]
