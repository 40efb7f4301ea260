"""The lock on a trace. The operating system holds it, so it ends with its process."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial

_POLL_SECONDS = 0.002


def acquire(path: str, patience: float) -> Callable[[], None]:
    """Gives the function that releases it. Raises TimeoutError, or OSError."""
    if sys.platform == "win32":
        from filelock import FileLock

        lock = FileLock(path, mode=0o600, thread_local=False)
        lock.acquire(timeout=patience, poll_interval=_POLL_SECONDS)
        return lock.release
    import fcntl  # It is the lock that filelock takes, which costs a millisecond more each time.

    deadline, flags = time.monotonic() + patience, os.O_NOFOLLOW | os.O_CREAT
    file = open(path, "r+b", 0, opener=lambda name, mode: os.open(name, mode | flags, 0o600))  # noqa: SIM115
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except OSError as error:
            if not isinstance(error, BlockingIOError) or time.monotonic() >= deadline:
                file.close()
                raise TimeoutError(path) if isinstance(error, BlockingIOError) else error from None
        time.sleep(_POLL_SECONDS)

    def release(owner: int) -> None:
        if owner == os.getpid() and not file.closed:  # A forked child shares the lock.
            fcntl.flock(file, fcntl.LOCK_UN)
        file.close()

    return partial(release, os.getpid())
