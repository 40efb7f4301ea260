"""JSON values: the only kind of data that steps, templates and traces hold."""

import hashlib
import json
from typing import Any

Json = dict[str, Any]

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def encode(value: Any) -> bytes:
    """Compact UTF-8 JSON. A lone surrogate, which the APIs refuse, becomes `?`."""
    return _compact(value).encode("utf-8", "replace")


def decode(text: str | bytes) -> Any:
    """Parse strict JSON. Raises ValueError, also for NaN, overflow and runaway nesting."""
    try:
        value = json.loads(text)
        _compact(value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def digest(*pieces: bytes) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:24]


def type_name(value: Any) -> str:
    """The JSON Schema type of a value."""
    kinds = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return "null" if value is None else kinds.get(type(value), "string")
