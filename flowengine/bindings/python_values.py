"""Python values as JSON values."""

from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from flowengine.values import decode


def _fallback(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # such as sqlite3.Row
        return {key: value[key] for key in value.keys()}  # noqa: SIM118
    if isinstance(value, KeysView | ValuesView | ItemsView | range):
        return list(value)
    has_own_text = str(value) != object.__repr__(value)
    return str(value) if has_own_text else getattr(value, "__dict__", type(value).__name__)


def jsonable(value: Any) -> Any:
    """Whatever a tool returns, as a JSON value."""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="replace").decode()
    value = _drained(value)
    written = partial(to_json, value, fallback=_fallback, inf_nan_mode="null", by_alias=True)
    with suppress(ValueError):
        return decode(written())
    with suppress(ValueError):  # It contains bytes that are not UTF-8.
        return decode(written(bytes_mode="base64"))
    return repr(value)  # It contains itself.


def _drained(value: Any, depth: int = 0) -> Any:
    """Runs the generators near the top, so that what they raise counts as the tool's error."""
    if type(value) is dict and not depth:
        return {key: _drained(child, 1) for key, child in value.items()}
    return list(value) if isinstance(value, Iterator) else value


def with_numbers(value: Any) -> Any:
    """Turns each Decimal into a float: a condition cannot compare its JSON form, a string."""
    if isinstance(value, BaseModel):
        with suppress(TypeError):  # A set of models has no such form.
            value = value.model_dump(by_alias=True, warnings=False)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: with_numbers(child) for key, child in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [with_numbers(child) for child in value]
    return float(value) if isinstance(value, Decimal) else value
