"""The text of a cell as the value that its input wants, however a spreadsheet spelled it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from string import digits
from typing import Any

from flowengine.compiler.given_inputs import from_text
from flowengine.compiler.shapes import shape_of
from flowengine.values import Json, int_if_whole

TRUTHS = {
    **dict.fromkeys(["true", "yes", "y", "1", "wahr", "vrai", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["false", "no", "n", "0", "falsch", "faux", "falso", "onwaar"], False),
}
_MAX_EXACT_FLOAT = 2**53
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
        return lambda cell: TRUTHS.get(cell.lower(), from_text(cell, schema))
    if kinds and kinds <= {"integer", "number"}:
        whole = kinds == {"integer"}
        marks = _decimal_marks(column, whole, separator)
        return lambda cell: _number(cell, schema, marks, whole)
    if schema.get("format") == "date":
        orders = _date_orders(column)
        return lambda cell: _date(cell, orders)
    choices = [choice for choice in shape.choices or () if isinstance(choice, str)]
    spellings = {choice.casefold(): choice for choice in choices}
    if choices and len(spellings) == len(choices):
        return lambda cell: spellings.get(cell.casefold()) or from_text(cell, schema)
    return str if shape.kinds == {"string"} else lambda cell: from_text(cell, schema)


def as_numbers(cell: str) -> dict[str, str]:
    """By the decimal mark, each plain number that a cell may be."""
    cell = cell.replace("\u2212", "-")
    return {
        mark: re.sub(r"[^-+\deE" + mark + "]", "", cell).replace(mark, ".")
        for mark, pattern in _NUMBERS.items()
        if cell and pattern.fullmatch(cell)
    }


def _decimal_marks(column: Sequence[str], whole: bool, separator: str) -> dict[str, str]:
    """The mark of the cells that have two readings, by their punctuation, where it is settled."""
    clear = [cell for cell in column if len(as_numbers(cell)) == 1]
    shown = {mark for cell in clear for mark in as_numbers(cell)}
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    usual, grouping = (",", ".") if separator == ";" else (".", ",")
    if len(shown) > 1 or (len(clear) == 1 and usual not in shown):  # One odd cell may be a typo.
        return {}
    mark = shown.pop() if shown else usual
    marks = {sign: mark for sign in ".," if any(sign in cell for cell in clear)}
    if mark == usual and (whole or usual == "."):
        marks[grouping if whole else usual] = usual
    return marks


def _number(cell: str, schema: Json, marks: dict[str, str], whole: bool) -> Any:
    if whole and (found := _SCIENTIFIC.fullmatch(cell)) and int(found[2]) > len(found[1]):
        raise Ambiguous(f"a spreadsheet has rounded `{cell}`; format the column to show all digits")
    readings = as_numbers(cell)
    text = next(iter(readings.values()), cell)
    if len(set(readings.values())) > 1:
        sign = "." if "." in cell else ","
        if sign not in marks:
            small, large = sorted(readings.values(), key=lambda text: "." not in text)
            raise Ambiguous(f"`{cell}` may be {large} or {small}; write {large} or {small}0")
        text = readings[marks[sign]]
    value = from_text(text, schema)
    if isinstance(value, float) and "e" in cell.lower() and abs(value) <= _MAX_EXACT_FLOAT:
        return int_if_whole(value)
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


def _date_orders(column: Sequence[str]) -> dict[str, str]:
    """By punctuation: `25.04.2026` shows the order of dates with points, and of no others."""
    clear = [cell for cell in column if len(_as_dates(cell)) == 1]
    shown = {(cell.lstrip(digits)[0], order) for cell in clear for order in _as_dates(cell)}
    return dict(shown) if len({order for _, order in shown}) == 1 else {}


def _date(cell: str, orders: dict[str, str]) -> str:
    if readings := _as_dates(cell):
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if order := orders.get(cell.lstrip(digits)[0]):
            return readings[order]
        either = " or ".join(readings.values())
        raise Ambiguous(f"`{cell}` may be {either}; write dates as YYYY-MM-DD")
    for spelling in _CLEAR_DATES:
        with suppress(ValueError):
            words = re.sub(r"[-/., ]+", " ", _MIDNIGHT.sub("", cell))
            return datetime.strptime(words, spelling).date().isoformat()
    return cell
