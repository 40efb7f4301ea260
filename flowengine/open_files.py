"""The limit on open files. A run holds a trace, a lock and a socket, and macOS allows 256."""

import sys
from contextlib import suppress


def allow_open_files(wanted: int) -> None:
    """Raise this process's soft limit, as far as the hard one lets it."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                allowed = wanted if hard < 0 else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
