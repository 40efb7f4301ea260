"""Which failures leave it unknown whether a call had its effect."""

from collections.abc import Iterator
from contextlib import contextmanager

from flowengine.bindings.base import MAY_HAVE_HAPPENED, ResultLost, ToolError

MAX_SIGNAL = 64
_TIMED_OUT = 124  # of `timeout`
#: What `sys.exit(child.returncode)` makes of SIGTERM and SIGKILL.
_NEGATED_SIGNALS = (256 - 15, 256 - 9)
_FIRST_WINDOWS_CRASH = 0xC0000000


def is_gateway_failure(status: int) -> bool:
    """A gateway got no usable answer, so the server behind it may have acted."""
    return status in (502, 504) or 520 <= status <= 529


def is_redirect_to_result(method: str, status: int) -> bool:
    """How a server that has acted on a request points at the result."""
    return status == 303 or (status == 302 and method not in ("GET", "HEAD"))


def was_killed(exit_status: int) -> bool:
    """The program, or a child whose status it passes on, was ended from outside or crashed."""
    if exit_status < 0 or exit_status >= _FIRST_WINDOWS_CRASH:
        return True
    return 128 < exit_status <= 128 + MAX_SIGNAL or exit_status in (_TIMED_OUT, *_NEGATED_SIGNALS)


def lost(problem: str, separator: str = "\n") -> ResultLost:
    return ResultLost(f"{problem}{separator}{MAY_HAVE_HAPPENED}")


@contextmanager
def once_sent() -> Iterator[None]:
    """Wraps the code after a call is sent, where an unexpected error means an unknown outcome."""
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise lost(f"The call was made, but its result cannot be read: {cause}") from None
