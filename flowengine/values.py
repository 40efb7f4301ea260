"""JSON values: the only kind of data that steps, templates and traces hold."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

Json = dict[str, Any]
MAX_NESTING = 128

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def encode(value: Any) -> bytes:
    """Compact UTF-8 JSON. A lone surrogate, which the APIs refuse, becomes `?`."""
    return _compact(value).encode("utf-8", "replace")


def decode(text: str | bytes, *, strict: bool = True) -> Any:
    """Raises ValueError, also for NaN, overflow and runaway nesting.

    Unless `strict`, a string may hold a raw line break, as models write it.
    """
    try:
        value = json.loads(text, strict=strict)
        level = [value]
        for _ in range(MAX_NESTING + 1):
            level = [child for parent in level for child in children_of(parent)]
            if not level:
                return json.loads(encode(value))  # as it will be read back from a trace
    except RecursionError:
        pass
    raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")


def children_of(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def digest(*pieces: bytes) -> str:
    return hashlib.sha256(b"\0".join(pieces)).hexdigest()[:24]


def type_name(value: Any) -> str:
    """The JSON Schema type of a value."""
    kinds = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return "null" if value is None else kinds.get(type(value), "string")


def int_if_whole(value: Any) -> Any:
    """JSON Schema takes 3.0 for an integer, and exports write one so."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for child in children_of(value):
        yield from texts_in(child)
