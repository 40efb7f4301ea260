"""Python values as JSON values."""

import math
import sys
from base64 import urlsafe_b64encode
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import to_json

from flowengine.bindings.python_tables import without_arrays
from flowengine.values import decode

_SCALARS = (str, int, float, bool, type(None))


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return urlsafe_b64encode(data).decode()


def _plain(value: Any) -> Any:
    """Replaces what pydantic would refuse or misread, such as `NaT`, which is a `datetime`."""
    if type(value) in _SCALARS:
        return value
    value = without_arrays(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _text(bytes(value))
    if (
        is_dataclass(value)
        and not isinstance(value, type)
        and not is_pydantic_dataclass(type(value))
    ):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {_key(key): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(child) for child in value]
    return value


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    key = _text(key) if isinstance(key, bytes) else without_arrays(key)
    return "null" if key is None or (isinstance(key, float) and math.isnan(key)) else key


def _fallback(value: Any) -> Any:
    if (plain := without_arrays(value)) is not value:
        return _plain(plain)
    if hasattr(value, "tolist"):  # such as a tensor
        return value.tolist()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # such as sqlite3.Row
        return {key: value[key] for key in value.keys()}  # noqa: SIM118
    if isinstance(value, KeysView | ValuesView | ItemsView | range):
        return list(value)
    has_own_text = str(value) != object.__repr__(value)
    return str(value) if has_own_text else getattr(value, "__dict__", type(value).__name__)


def jsonable(value: Any) -> Any:
    """Whatever a tool returns, as a JSON value."""
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="replace").decode()
    value = _drained(value)
    with suppress(RecursionError):
        value = _plain(value)
    written = partial(to_json, value, fallback=_fallback, inf_nan_mode="null", by_alias=True)
    with suppress(ValueError):
        return decode(written())
    with suppress(ValueError):  # A model holds bytes that are not UTF-8.
        return decode(written(bytes_mode="base64"))
    return repr(value)  # It contains itself.


def _drained(value: Any, depth: int = 0) -> Any:
    """Runs the generators near the top, so that what they raise counts as the tool's error."""
    if type(value) is dict and not depth:
        return {key: _drained(child, 1) for key, child in value.items()}
    return list(value) if isinstance(value, Iterator) else value


def with_numbers(value: Any) -> Any:
    """For a condition, which cannot compare the JSON form of a Decimal or of infinity."""
    if isinstance(value, BaseModel):
        with suppress(TypeError):  # A set of models has no such form.
            value = value.model_dump(by_alias=True, warnings=False)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: with_numbers(child) for key, child in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [with_numbers(child) for child in value]
    number = float(value) if isinstance(value, Decimal) else value
    if isinstance(number, float) and math.isinf(number):
        return math.copysign(sys.float_info.max, number)
    return number
