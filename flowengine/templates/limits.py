"""The limits of one rendering, and the count of what it has used.

Work is counted from values alone, never from a clock or from which values share memory, so a
replay agrees with its run. One operation takes 10 ns or so.
"""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from jinja2.utils import Namespace

MAX_CHARACTERS = 50_000_000
MAX_LOOP_TURNS = 5_000_000
MAX_DIGITS = 4_300  # the most that Python writes as JSON
MAX_OPERATIONS = 500_000_000

#: The operations of one call in Python.
CALL_COST = 50
SEQUENCES = (str, list, tuple)

_VALUE_COST = 70
_MAX_NUMBER = 10**MAX_DIGITS - 1
_CONTAINERS = (list, dict, tuple, range, Namespace, Mapping)


@dataclass(slots=True)
class Usage:
    operations: int = 0
    loop_turns: int = 0
    max_turn_cost: int = 0
    buffered: int = 0  # characters that were written and are not yet joined


usage = ContextVar[Usage]("usage")


def _too_much_work() -> NoReturn:
    hint = "do this work in a tool, with a `call` step"
    raise ValueError(f"the limit of {MAX_OPERATIONS:,} operations is exceeded; {hint}")


def _too_many_digits() -> NoReturn:
    raise ValueError(f"the limit of {MAX_DIGITS:,} digits in a number is exceeded")


def spend(operations: int) -> None:
    used = usage.get()
    used.operations += operations
    if used.operations > MAX_OPERATIONS:
        _too_much_work()


def count_turns(turns: int, cost_of_each: int) -> None:
    used = usage.get()
    used.loop_turns += turns
    if used.loop_turns > MAX_LOOP_TURNS:
        raise ValueError(f"its loops pass the limit of {MAX_LOOP_TURNS:,} turns")
    used.max_turn_cost = max(used.max_turn_cost, cost_of_each)
    spend(CALL_COST + turns * cost_of_each)


def check_size(size: int) -> None:
    if size > MAX_CHARACTERS:
        raise ValueError(f"it grows past the limit of {MAX_CHARACTERS:,} characters or items")


def check_digits(digits: float) -> None:
    if digits > MAX_DIGITS:
        _too_many_digits()


def number_cost(number: int) -> int:
    """Multiplying, dividing and writing a number take time by the square of its length."""
    if abs(number) > _MAX_NUMBER:
        _too_many_digits()
    return number.bit_length() ** 2 // 5_000


def copy_cost(value: str | list[Any] | tuple[Any, ...]) -> int:
    size = len(value)
    if not isinstance(value, str):
        return size // 2 + (size // 5_000) ** 2
    # The square makes large copies costly, which bounds how many of them variables can hold.
    return size // (256 if value.isascii() else 80) + (size // 10_000) ** 2


def charge_new(value: Any) -> Any:
    """Check the size of a newly created value, and count its cost."""
    if isinstance(value, SEQUENCES):
        if len(value) > 100:
            check_size(len(value))
            spend(copy_cost(value))
    elif isinstance(value, int) and value.bit_length() > 64:
        spend(number_cost(value))
    return value


def charge_stored(value: Any) -> Any:
    """Charge for the memory that a list, object or namespace keeps alive by holding a value."""
    if isinstance(value, str):
        spend(CALL_COST + 2 * len(value))
    elif isinstance(value, list | tuple | dict):
        spend(CALL_COST + 8 * len(value))
    else:
        spend(CALL_COST)
    return value


class Extent(NamedTuple):
    """A value as if it were written out, with a shared part counted each time that it occurs."""

    size: int  # characters and items
    values: int  # a long number counts as many
    indents: int  # the sum of the depths of its values


def _extent(container: Any, seen: dict[int, Extent]) -> Extent:
    if isinstance(container, Namespace):
        container = container._Namespace__attrs
    if len(container) * _VALUE_COST > MAX_OPERATIONS:
        _too_much_work()
    size = values = indents = len(container)
    children = container
    if not isinstance(container, list | tuple | range):
        children = [*container, *container.values()]
    for child in children:
        if isinstance(child, str):
            size += len(child)
        elif isinstance(child, int):
            if child.bit_length() > 64:
                size += int(math.log10(abs(child)))
                values += number_cost(child) // _VALUE_COST
        elif child is not None and type(child) is not float and isinstance(child, _CONTAINERS):
            inner = seen.get(id(child))
            if inner is None:
                inner = seen[id(child)] = _extent(child, seen)
            size += inner.size
            values += inner.values + 1
            indents += inner.indents + inner.values
    return Extent(size, values, indents)


def measure(value: Any, is_written: bool = False) -> Extent:
    """Charge for visiting every part of a value. One that `is_written` must fit the size limit."""
    extent = Extent(len(value), 0, 0) if isinstance(value, str) else _extent([value], {})
    if is_written:
        check_size(extent.size)
    spend(CALL_COST + extent.values * _VALUE_COST)
    return extent
