"""JSON values: the only kind of data that steps, templates and traces hold."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

Json = dict[str, Any]
MAX_NESTING = 128
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_NESTING}"

_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_spaced = json.JSONEncoder(ensure_ascii=False).encode
_lenient = json.JSONDecoder(strict=False).decode


def encode(value: Any) -> bytes:
    """Compact UTF-8 JSON. A lone surrogate, which the APIs refuse, becomes `?`."""
    return _compact(value).encode("utf-8", "replace")


def decode(text: str | bytes, *, strict: bool = True) -> Any:
    """Raises ValueError, also for NaN, overflow and runaway nesting.

    Unless `strict`, a string may hold a raw line break, as models write it.
    """
    try:
        check_nesting(
            value := _lenient(text) if isinstance(text, str) and not strict else json.loads(text)
        )
        return json.loads(encode(value).decode())  # as it will be read back from a trace
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def check_nesting(value: Any) -> None:
    """Raises ValueError."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if not (level := [child for parent in level for child in children_of(parent)]):
            return
    raise ValueError(_TOO_DEEP)


def children_of(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else _spaced(value)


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
