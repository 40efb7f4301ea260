"""The text of a cell as the value that its input wants, however a spreadsheet spelled it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from flowengine.compiler.given_inputs import from_text
from flowengine.compiler.shapes import shape_of
from flowengine.values import Json

_TRUTHS = {
    **dict.fromkeys(["true", "yes", "y", "1", "wahr", "vrai", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["false", "no", "n", "0", "falsch", "faux", "falso", "onwaar"], False),
}
_GROUPING = " \u00a0\u202f'\u2019"
#: By the decimal mark.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_SCIENTIFIC = re.compile(r"[-+]?\d[.,](\d+)E\+(\d\d)")
_MIDNIGHT = re.compile(r"[ T](00?:00(:00)?(\.0+)?|12:00(:00)? AM)$")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})")
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


class Ambiguous(ValueError):
    """The message says what the cell may mean, and how to write it."""


def cell_reader(schema: Json, column: Sequence[str], separator: str) -> Callable[[str], Any]:
    """Reads the cells of one column. What is not of its type stays text, and is refused later."""
    shape = shape_of(schema)
    kinds = shape.kinds - {"null"}
    if kinds == {"boolean"}:
        return lambda cell: _TRUTHS.get(cell.lower(), from_text(cell, schema))
    if kinds and kinds <= {"integer", "number"}:
        whole = kinds == {"integer"}
        mark = _agreed(_as_numbers(cell) for cell in column)
        return lambda cell: _number(cell, schema, mark, whole, separator)
    if schema.get("format") == "date":
        order = _agreed(_as_dates(cell) for cell in column)
        return lambda cell: _date(cell, order)
    choices = [choice for choice in shape.choices or () if isinstance(choice, str)]
    spellings = {choice.casefold(): choice for choice in choices}
    if choices and len(spellings) == len(choices):
        return lambda cell: spellings.get(cell.casefold()) or from_text(cell, schema)
    return str if shape.kinds == {"string"} else lambda cell: from_text(cell, schema)


def _agreed(readings: Iterable[dict[str, Any]]) -> str | None:
    """The convention that the cells with only one reading show, if they all show the same."""
    shown = {convention for found in readings if len(found) == 1 for convention in found}
    return shown.pop() if len(shown) == 1 else None


def _as_numbers(cell: str) -> dict[str, str]:
    """By the decimal mark, each plain number that a cell may be."""
    cell = cell.replace("\u2212", "-")
    return {
        mark: re.sub(r"[^-+\deE" + mark + "]", "", cell).replace(mark, ".")
        for mark, pattern in _NUMBERS.items()
        if cell and pattern.fullmatch(cell)
    }


def may_be_sum(cell: str, column: Sequence[str]) -> bool:
    """Whether it adds the column up under either decimal mark, give or take their rounding."""
    total, *parts = (_as_numbers(re.sub(r"[^-\u2212\d.,]", "", text)) for text in (cell, *column))
    for mark, text in total.items():
        with suppress(ValueError):
            added = sum(float(part.get(mark, 0)) for part in parts)
            if math.isclose(float(text), added, rel_tol=0.02):
                return True
    return False


def _number(cell: str, schema: Json, mark: str | None, whole: bool, separator: str) -> Any:
    if whole and (found := _SCIENTIFIC.fullmatch(cell)) and int(found[2]) > len(found[1]):
        raise Ambiguous(f"a spreadsheet has rounded `{cell}`; format the column to show all digits")
    readings = _as_numbers(cell)
    if len(set(readings.values())) > 1:
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        if mark is None and separator != ";" and "." in cell and not whole:
            mark = "."
        elif mark is None and whole and ("." if separator == ";" else ",") in cell:
            mark = "," if separator == ";" else "."
        if mark is None:
            small, large = sorted(readings.values(), key=lambda text: "." not in text)
            raise Ambiguous(f"`{cell}` may be {large} or {small}; write {large} or {small}0")
        readings = {mark: readings[mark]}
    value = from_text(next(iter(readings.values()), cell), schema)
    return cell if isinstance(value, str) else value


def _as_dates(cell: str) -> dict[str, str]:
    """By what comes first, each date that a cell such as 03/04/2026 may be."""
    readings = {}
    if found := _YEAR_LAST.fullmatch(_MIDNIGHT.sub("", cell)):
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        for order, month, day in (("day", second, first), ("month", first, second)):
            with suppress(ValueError):
                readings[order] = date(year, month, day).isoformat()
    return readings


def _date(cell: str, order: str | None) -> str:
    readings = _as_dates(cell)
    if len(set(readings.values())) > 1:
        if order is None:
            either = " or ".join(readings.values())
            raise Ambiguous(f"`{cell}` may be {either}; write dates as YYYY-MM-DD")
        return readings[order]
    for spelling in () if readings else _CLEAR_DATES:
        with suppress(ValueError):
            words = re.sub(r"[-/., ]+", " ", _MIDNIGHT.sub("", cell))
            return datetime.strptime(words, spelling).date().isoformat()
    return next(iter(readings.values()), cell)
