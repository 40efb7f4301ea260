"""What a caller is told when a request is not carried out."""

from collections.abc import Iterable, Mapping

from flowengine.text import one_line
from flowengine.values import Json

#: Each `code` with its HTTP status.
STATUS_OF = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "too_slow": 408,
    "conflict": 409,
    "still_running": 409,
    "too_large": 413,
    "not_json": 415,
    "invalid": 422,
    "busy": 429,
    "rate_limited": 429,
    "internal": 500,
    "unavailable": 503,
}
_RETRYABLE = ("still_running", "busy", "unavailable")
_MAX_ERRORS = 20


class RequestError(Exception):
    """Its message is for the caller, so it names nothing of the server's machine."""

    def __init__(
        self,
        code: str,
        message: str,
        problems: Iterable[tuple[str, str]] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.status = code, STATUS_OF[code]
        self.headers = {"Retry-After": "2"} if code in _RETRYABLE else dict(headers or {})
        self.problems = [{"field": field, "message": text} for field, text in problems]

    def body(self) -> Json:
        return {"error": {"code": self.code, "message": str(self), "faults": self.problems}}


def invalid(*problems: tuple[str, str]) -> RequestError:
    """Each problem is a field and what is wrong with it."""
    shown = [(one_line(field), one_line(text, 1000)) for field, text in problems[:_MAX_ERRORS]]
    return RequestError("invalid", "; ".join(text for _, text in shown), shown)
