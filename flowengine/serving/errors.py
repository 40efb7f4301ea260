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
    "internal": 500,
    "unavailable": 503,
}
_PASSING = ("still_running", "busy", "unavailable")
_MOST_FAULTS = 20


class Refusal(Exception):
    """Its message is for the caller, so it names nothing of the server's machine."""

    def __init__(
        self,
        code: str,
        message: str,
        faults: Iterable[tuple[str, str]] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.status = code, STATUS_OF[code]
        self.headers = {"Retry-After": "2"} if code in _PASSING else dict(headers or {})
        self.faults = [{"field": field, "message": text} for field, text in faults]

    def body(self) -> Json:
        return {"error": {"code": self.code, "message": str(self), "faults": self.faults}}


def invalid(*faults: tuple[str, str]) -> Refusal:
    """Each fault is a field and what is wrong with it."""
    shown = [(one_line(field), one_line(text, 1000)) for field, text in faults[:_MOST_FAULTS]]
    return Refusal("invalid", "; ".join(text for _, text in shown), shown)
