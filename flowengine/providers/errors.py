"""What a server's error means, and whether another try may succeed."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from flowengine.providers.base import Endpoint, ProviderError
from flowengine.text import one_line

_PERMANENT_CODES = ("enforced_spend_limit_reached", "insufficient_quota")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}
_CLIENT_ERROR = re.compile("invalid|image|policy|mismatch|context_length")  # OpenAI's codes


def _retry_after(headers: Mapping[str, str]) -> float | None:
    readers: list[tuple[str, Callable[[str], float]]] = [
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ]
    for name, read in readers:
        with suppress(KeyError, ValueError, OverflowError):
            if 0 < (seconds := read(headers[name])) < float("inf"):
                return seconds
    return None


def _status_of(kind: str, code: Any) -> int:
    if isinstance(code, int) and 400 <= code < 600:
        return code
    known = _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(kind)
    return known or (400 if _CLIENT_ERROR.search(f"{kind} {code}") else 500)


def api_error(
    body: Any, endpoint: Endpoint, status: int = 0, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """The ProviderError for an error body. An error inside a stream has no status."""
    headers = headers or {}
    body = body[0] if isinstance(body, list) and body else body  # as Gemini sends it
    error = body.get("error", body) if isinstance(body, dict) else body
    error = error if isinstance(error, dict) else {"message": error}
    kind, details = str(error.get("type") or ""), error.get("details")
    code = details.get("error_code") if isinstance(details, dict) else error.get("code")
    kind = str(code) if isinstance(code, str) and kind in ("", "error") else kind
    status = status or _status_of(kind, code)
    retryable = (status in (408, 409, 429) or status >= 500) and code not in _PERMANENT_CODES
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    text = str(error.get("message") or error.get("detail") or "no message")
    text = one_line(text, 600).rstrip(".")
    message = f"the API answered {status}{f' {one_line(kind)}' if kind else ''}: {text}"
    if request_id := headers.get("request-id") or headers.get("x-request-id"):
        message += f" (request {request_id})"
    if status in (401, 403):
        message += f". Check {endpoint.key_source}"
    elif status == 404 or 300 <= status < 400:
        message += ". Check the model's name and the base URL"
    wait = _retry_after(headers)
    return ProviderError(message, retryable=retryable, status=status, retry_after=wait)


def broken_stream(cause: str) -> ProviderError:
    return ProviderError(f"the reply {cause}", retryable=True)
