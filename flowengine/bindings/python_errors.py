"""What a Python tool raised, and whether that leaves its outcome unknown.

Libraries' errors are known by the names of their classes, so that none has to be imported.
"""

import errno
import re
import subprocess
from typing import Any

from flowengine.bindings.outcomes import is_gateway_failure, is_redirect_to_result, was_killed
from flowengine.errors import OutcomeUnknown

MAX_LINKED_ERRORS = 1_000
MAX_WRAP_DEPTH = 10
_MAX_CAUSES = 20

#: Matched against `package.Class`, for an error's class and each of its bases.
_NEVER_SENT = re.compile(
    r"\.(ConnectionRefusedError|gaierror|SSLCertVerificationError|ConnectError|ConnectTimeout"
    r"|ConnectTimeoutError|NewConnectionError|PoolTimeout|LocalProtocolError|ClientConnectorError"
    r"|EndpointConnectionError|ServerSelectionTimeoutError)$"
    r"|^(aiohttp|psycopg)\.ConnectionTimeout"
)
_NO_ANSWER = re.compile(
    r"\.\w*(Time[dD]?[oO]ut|DeadlineExceeded|Disconnect|NetworkError|ProtocolError|IncompleteRead"
    r"|Connection(Error|Reset|Closed|Lost|Aborted|Broken|Failure|DoesNotExist))"
    r"|\.(BadStatusLine|LineTooLong|ChunkedEncodingError|ContentDecodingError|ClientPayloadError"
    r"|TooManyRedirects|EOFError|SSLError|BrokenResourceError|EndOfStream|BrokenExecutor"
    r"|ServiceResponseError|ResponseStreamingError)$"
    r"|^(httpx2?|requests|urllib3|aiohttp)\.\w*(Decod(e|ing)|ContentType)Error$"
)
#: Drivers have one class for many failures, and tell them apart in the message.
_DRIVER_ERROR = re.compile(r"\.(OperationalError|InterfaceError|DatabaseError|RpcError)$")
_SAYS_NO_ANSWER = re.compile(
    r"timed out|\btimeout\b|deadline.exceeded|gone away|broken pipe|\bEOF\b|communication link"
    r"|network error|(connection|socket)\b.*\b(lost|closed|reset|broken|terminated)"
    r"|(lost|closed|reset|terminating)\b.*\bconnection",
    re.IGNORECASE,
)
_SAYS_NEVER_SENT = re.compile(r"connection refused|(can't|cannot|could not) connect", re.IGNORECASE)
_STATUS_ATTRIBUTES = ("status_code", "status", "code", "http_status")


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


def error_text(error: BaseException) -> str:
    """A group's own text only counts its errors, so they are told in its place."""
    texts = (f"{type(e).__name__}: {e}" if str(e) else type(e).__name__ for e in _leaves(error))
    causes = list(dict.fromkeys(texts))
    if left_out := causes[_MAX_CAUSES:]:
        causes[_MAX_CAUSES:] = [f"and {len(left_out)} more"]
    return "\n".join(causes)


def _is_a(error: BaseException, pattern: re.Pattern[str]) -> bool:
    kinds = type(error).__mro__
    names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in kinds)
    return any(pattern.search(name) for name in names)


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name, None)
    except Exception:  # A property may raise anything.
        return None


def _wrapped(error: BaseException) -> list[BaseException]:
    """The errors that this one wraps."""
    found = [error.__cause__, _attribute(error, "reason"), _attribute(error, "orig"), *error.args]
    if isinstance(error, BaseExceptionGroup):
        found += error.exceptions
    return [inner for inner in found if isinstance(inner, BaseException)]


def _statuses(owner: Any) -> list[int]:
    found = [_attribute(owner, name) for name in _STATUS_ATTRIBUTES]
    if isinstance(owner, dict) and isinstance(owner.get("ResponseMetadata"), dict):  # botocore
        found.append(owner["ResponseMetadata"].get("HTTPStatusCode"))
    return [status for status in found if isinstance(status, int)]


def _has_ambiguous_status(error: BaseException) -> bool:
    response = _attribute(error, "response")
    answers = [error, response, _attribute(error, "resp")]
    for history in (_attribute(response, "history"), _attribute(error, "history")):
        if isinstance(history, list | tuple):
            answers += history
    for answer in answers:
        method = _attribute(_attribute(answer, "request"), "method") or _attribute(answer, "method")
        for status in _statuses(answer):
            if is_gateway_failure(status) or is_redirect_to_result(method or "GET", status):
                return True
    return False


def _was_never_sent(error: BaseException, depth: int = 0) -> bool:
    """Also true if it only wraps such an error, as `requests.ConnectionError` does."""
    if _is_a(error, _NEVER_SENT):
        return True
    if isinstance(error, TimeoutError | OutcomeUnknown) or depth > MAX_WRAP_DEPTH:
        return False
    if wrapped := _wrapped(error):
        return all(_was_never_sent(inner, depth + 1) for inner in wrapped)
    return not isinstance(error, ConnectionError) and bool(_SAYS_NEVER_SENT.search(str(error)))


def _got_no_answer(error: BaseException) -> bool:
    if isinstance(error, subprocess.CalledProcessError):
        return was_killed(error.returncode)
    if isinstance(error, OSError) and error.errno in (errno.ENETRESET, errno.ENOTCONN):
        return True
    if _is_a(error, _NO_ANSWER):
        return True
    is_remote = _is_a(error, _DRIVER_ERROR) and type(error).__module__ != "sqlite3"
    return is_remote and bool(_SAYS_NO_ANSWER.search(str(error)))


def is_outcome_unknown(raised: BaseException) -> bool:
    """Looks at the error, at all that it wraps, and at their `__context__`."""
    # With each error, whether it only tells why no connection was made, as a socket's timeout may.
    waiting = [(raised, False)]
    seen: set[tuple[int, bool]] = set()
    while waiting:
        error, is_reason = waiting.pop()
        if (id(error), is_reason) in seen:
            continue
        seen.add((id(error), is_reason))
        if len(seen) > MAX_LINKED_ERRORS:
            return True
        if isinstance(error, OutcomeUnknown) or _has_ambiguous_status(error):
            return True
        if not is_reason and _got_no_answer(error) and not _was_never_sent(error):
            return True
        has_reasons = is_reason or _is_a(error, _NEVER_SENT)
        wrapped = _wrapped(error)
        waiting += [(inner, has_reasons) for inner in wrapped]
        context = error.__context__
        if context is not None and not any(context is inner for inner in wrapped):
            # One that `from` did not suppress may be an earlier try, which was sent.
            waiting.append((context, has_reasons and error.__suppress_context__))
    return False
