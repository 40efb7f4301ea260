"""The text of a cell as the value that its input wants, however a spreadsheet spelled it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

from flowengine.compiler.given_inputs import from_text
from flowengine.compiler.shapes import shape_of
from flowengine.text import one_line
from flowengine.values import Json, int_if_whole

_TRUTHS = {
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


class _Convention(NamedTuple):
    """How the cells of a column that have two readings are read."""

    by_punctuation: dict[str, str]  # lacks the punctuation that the column does not settle
    examples: dict[str, str]  # for each convention in the column, a cell that shows it


def is_true(cell: str) -> bool:
    return _TRUTHS.get(cell.lower(), False)


def cell_reader(schema: Json, column: Sequence[str], separator: str) -> Callable[[str], Any]:
    """Reads the cells of one column. What is not of its type stays text, and is refused later."""
    shape = shape_of(schema)
    kinds = shape.kinds - {"null"}
    if kinds == {"boolean"}:
        return lambda cell: _TRUTHS.get(cell.lower(), from_text(cell, schema))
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


def _decimal_marks(column: Sequence[str], whole: bool, separator: str) -> _Convention:
    """One `3,5` shows what a comma means, and too little about the point in `1.250`."""
    shown: dict[str, list[str]] = {}
    unclear = 0
    for cell in column:
        readings = as_numbers(cell)
        if len(readings) == 1:
            shown.setdefault(next(iter(readings)), []).append(cell)
        elif len(set(readings.values())) > 1:
            unclear += 1
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    usual, grouping = (",", ".") if separator == ";" else (".", ",")
    marks = {}
    if shown.keys() <= {usual}:
        if whole:
            marks[grouping] = usual
        elif usual == ".":
            marks["."] = "."
    if len(shown) == 1:
        [(mark, cells)] = shown.items()
        if mark == usual and len(cells) > 1:
            marks = dict.fromkeys(".,", mark)
        # One odd cell may be a typo, and does not overrule several.
        elif mark == usual or len(cells) > 1 or unclear == 1:
            marks |= {sign: mark for sign in ".," if any(sign in cell for cell in cells)}
    return _Convention(marks, {mark: cells[0] for mark, cells in shown.items()})


def _number(cell: str, schema: Json, marks: _Convention, whole: bool) -> Any:
    if whole and (found := _SCIENTIFIC.fullmatch(cell)) and int(found[2]) > len(found[1]):
        raise Ambiguous(f"a spreadsheet has rounded `{cell}`; format the column to show all digits")
    readings = as_numbers(cell)
    if len(set(readings.values())) > 1:
        mark = marks.by_punctuation.get("." if "." in cell else ",")
        if mark is None:
            small, large = sorted(readings.values(), key=lambda text: "." not in text)
            either = f"`{cell}` may be {large} or {small}{_beside(marks)}"
            raise Ambiguous(f"{either}; write {large} or {small}0")
        readings = {mark: readings[mark]}
    value = from_text(next(iter(readings.values()), cell), schema)
    if isinstance(value, str):
        return cell
    if isinstance(value, float) and "e" in cell.lower() and abs(value) <= _MAX_EXACT_FLOAT:
        return int_if_whole(value)
    return value


def _beside(convention: _Convention) -> str:
    examples = " and ".join(f"`{one_line(cell, 40)}`" for cell in convention.examples.values())
    return f", in a column that also has {examples}" if examples else ""


def _as_dates(cell: str) -> dict[str, str]:
    """By what comes first, each date that a cell such as 03/04/2026 may be."""
    readings = {}
    if found := _YEAR_LAST.fullmatch(_MIDNIGHT.sub("", cell)):
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        for order, month, day in (("day", second, first), ("month", first, second)):
            with suppress(ValueError):
                readings[order] = date(year, month, day).isoformat()
    return readings


def _date_orders(column: Sequence[str]) -> _Convention:
    """`25.04.2026` shows the order of dates with points, and nothing about `03/04/2026`."""
    orders, examples = {}, {}
    for cell in column:
        if len(readings := _as_dates(cell)) == 1:
            [order] = readings
            orders[_date_punctuation(cell)] = order
            examples[order] = cell
    return _Convention(orders if len(examples) == 1 else {}, examples)


def _date_punctuation(cell: str) -> str:
    return re.sub(r"\d", "", cell)[0]


def _date(cell: str, orders: _Convention) -> str:
    readings = _as_dates(cell)
    if len(set(readings.values())) > 1:
        order = orders.by_punctuation.get(_date_punctuation(cell))
        if order is None:
            either = " or ".join(readings.values()) + _beside(orders)
            raise Ambiguous(f"`{cell}` may be {either}; write dates as YYYY-MM-DD")
        return readings[order]
    if readings:
        return next(iter(readings.values()))
    for spelling in _CLEAR_DATES:
        with suppress(ValueError):
            words = re.sub(r"[-/., ]+", " ", _MIDNIGHT.sub("", cell))
            return datetime.strptime(words, spelling).date().isoformat()
    return cell
