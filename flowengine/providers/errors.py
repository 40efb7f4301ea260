"""What a server's error means, and whether another try may succeed."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any

from flowengine.providers.base import Endpoint, ProviderError
from flowengine.text import one_line
from flowengine.values import Json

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
    "server_is_overloaded": 529,
    "service_unavailable_error": 503,
}
# The patterns are compiled only when an error comes.
_CLIENT_ERROR = "invalid|image|policy|mismatch|context_length"  # OpenAI's codes
_CODE_FIELDS = ("error_code", "code", "type", "quotaId")
_SPENT_CODE = (
    r"(spend|spending|usage|hard|monthly|billing)_limit|insufficient_(quota|balance|credit|fund)"
    r"|balance_exhausted|billing_(error|not_active)|budget_exceeded|exceeded_current_quota"
    r"|^arrearage$|^1113$|PerDay"
)
# Not "exceeded your current quota": Gemini says that of a limit for each minute too.
_SPENT_MESSAGE = (
    r"(?i)insufficient (account )?(balance|credits?|funds)|credit balance|credits are depleted"
    r"|(out of|all available) credits|spend(ing)? (limit|cap)"
    r"|budget has been exceeded|models-per-day"
)
#: Alibaba and OpenRouter word these rate limits as they do a spent account.
_THROTTLE = "error-code#token-limit|openrouter_in_flight_budget"
_WAIT_FIELDS = ("retrydelay", "retry_after", "retry_after_seconds", "retry-after", "retryafter")
_WAIT_IN_MESSAGE = r"(?i)(?:try again|retry) (?:in|after) (\d[\d.\w ]{0,30})"
_AMOUNT = r"(?i) ?(\d{1,9}(?:\.\d+)?) ?(ms|millis\w*|s\w*|min\w*|m|hours?|h)?"
_TOO_LONG = (
    r"(?i)(prompt|input) is too long|context[_ ]length[_ ]exceeded|exceed context limit"
    r"|exceeds? the (available )?context|maximum (context|prompt) length|exceed_context_size"
    r"|input token count .* exceeds"
)
_WINDOW = r"(?:(?:tokens|\d) > |length is |context size \(|tokens allowed \()(\d{3,9})\b"
_MAX_PARTS, _MAX_DEPTH = 200, 10


def _parts(value: Any, depth: int = 0) -> Iterator[Json]:
    """Every object in an error, outermost first. Gateways wrap their server's, often as text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list) and depth < _MAX_DEPTH:
        for child in value:
            yield from _parts(child, depth + 1)


def _messages(parts: list[Json]) -> list[str]:
    found: list[str] = []
    for part in parts:
        for name in ("message", "detail", "error", "raw", "msg"):
            text = part.get(name)
            is_plain = isinstance(text, str) and not any(_parts(text))
            if is_plain and text and not any(text in earlier for earlier in found):
                found.append(text)
    return found


def _seconds(text: str) -> float:
    """Of `7`, `3s`, `1m30.5s`, `250ms` or `20 seconds`; 0 for anything else."""
    total, at = 0.0, 0
    while found := re.compile(_AMOUNT).match(text, at):
        unit, at = (found[2] or "s").lower(), found.end()
        scale = 0.001 if unit.startswith(("ms", "mil")) else {"s": 1, "m": 60, "h": 3600}[unit[0]]
        total += float(found[1]) * scale
    return total


def _wait_in_body(parts: list[Json], text: str) -> float:
    given = [str(v) for part in parts for name, v in part.items() if name.lower() in _WAIT_FIELDS]
    return max(map(_seconds, [*given, *re.findall(_WAIT_IN_MESSAGE, text)]), default=0)


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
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
    if re.fullmatch(r"[45]\d\d", str(code)):
        return int(code)
    known = _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(kind)
    return known or (400 if re.search(_CLIENT_ERROR, f"{kind} {code}") else 500)


def api_error(
    body: Any, endpoint: Endpoint, status: int = 0, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """The ProviderError for an error body. An error inside a stream has no status."""
    headers = headers or {}
    body = body[0] if isinstance(body, list) and body else body  # as Gemini sends it
    error = body.get("error", body) if isinstance(body, dict) else body
    error = error if isinstance(error, dict) else {"message": str(error or "")}
    kind, code = str(error.get("type") or ""), error.get("code")
    kind = str(code) if isinstance(code, str) and kind in ("", "error") else kind
    status, parts = status or _status_of(kind, code), list(islice(_parts(error), _MAX_PARTS))
    causes = (one_line(text, 600).rstrip(".") for text in _messages(parts)[:4])
    text = ": ".join(causes) or one_line(
        json.dumps(error) if any(error.values()) else "no message", 600
    )
    codes = [str(part[name]) for part in parts for name in _CODE_FIELDS if name in part]
    is_spent = any(re.search(_SPENT_CODE, code) for code in codes) or bool(
        re.search(_SPENT_MESSAGE, text)
    )
    if re.search(_THROTTLE, json.dumps(error)):
        status, is_spent = 429, False
    retryable = status in (408, 409, 429) or status >= 500
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    message = f"the API answered {status}{f' {one_line(kind)}' if kind else ''}: {text}"
    if behind := next((p["provider_name"] for p in parts if p.get("provider_name")), None):
        message += f" (from {one_line(str(behind))})"
    if request_id := headers.get("request-id") or headers.get("x-request-id"):
        message += f" (request {request_id})"
    if is_spent:
        message += ". The account's credit or quota is used up"
    elif status in (401, 403):
        message += f". Check {endpoint.key_source}"
    elif status == 404 or 300 <= status < 400:
        message += ". Check the model's name and the base URL"
    wait = _wait_in_headers(headers) or _wait_in_body(parts, text) or None
    found = ProviderError(message, retryable=retryable, status=status, retry_after=wait)
    if status != 429 and re.search(_TOO_LONG, " ".join([*codes, text])):
        found.window = int(named[1]) if (named := re.search(_WINDOW, text)) else 0
    found.is_out_of_quota = is_spent or status == 402
    found.retryable &= not is_spent and found.window is None
    return found


def broken_stream(cause: str) -> ProviderError:
    return ProviderError(f"the reply {cause}", retryable=True)
