"""Rows that may be a spreadsheet's totals, which must not run as data."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from flowengine.batch.cells import as_numbers
from flowengine.text import one_line

Cells = Mapping[int, str]  # those that are not empty, by column

_MAX_LABEL_LENGTH = 60
_MAX_CHANCE_SUM = 9  # Ratings and small counts add up by chance.
_ROUNDING = 0.005
_TOTAL = re.compile(
    r"(?<![^\W\d_])((grand|sub|sous)[-\s]?)?"
    r"(tota(ls?|le|li|les|al|ux|lt)|sum|somme|somma|suma|summa|razem|yhteensä|итого|всего"
    r"|(zwischen|gesamt|end|teil)?(summen?|ergebnis)|(ins)?gesamt(betrag)?|eindtotaal)"
    r"( g[eé]n[eé]ral[e]?| geral)?(?![^\W\d_])|[合小总總][计計]",
    re.IGNORECASE,
)
_PLAINLY_TOTAL = re.compile("tota|summe|gesamt", re.IGNORECASE)  # `Suma` is also a name.
_LETTER = re.compile(r"[^\W\d_]")
_AMOUNT = re.compile(r"(?:[A-Z]{3} )?([^\w]*\d[\d\W]*?)(?: ?[^\W\d_]{1,5}\.?)?")


class _Label(NamedTuple):
    # `Total:`, `Total EMEA`, `Total waste of money`, and a row of numbers with no label
    kind: Literal["bare", "name", "prose", "none"]
    column: int
    text: str


def find_totals(rows: Sequence[Cells]) -> dict[int, str]:
    """By its index, why each row looks like a total. A label alone is not enough."""
    first_column = min((min(row) for row in rows if row), default=0)
    labels = {at: label for at, row in enumerate(rows) if (label := _label(row, first_column))}
    if not labels:
        return {}
    # A footer is a row of one cell, and shows nothing about the columns.
    data = [row for at, row in enumerate(rows) if at not in labels and len(row) > 1]
    filled = Counter(column for row in data for column in row)
    full = {column for column, count in filled.items() if count == len(data)}
    values = {cell for row in data for cell in row.values()}
    totals = {}
    for at, label in labels.items():
        if reason := _by_shape(label, rows[at], not full <= rows[at].keys(), values):
            totals[at] = reason
    order = range(len(rows))
    _by_sums(rows, order, labels, totals, "above")
    _by_sums(rows, reversed(order), labels, totals, "below")
    return totals


def _label(row: Cells, first_column: int) -> _Label | None:
    found = []
    for column, cell in row.items():
        if len(cell) <= _MAX_LABEL_LENGTH and _TOTAL.search(cell):
            rest = _TOTAL.sub("", cell)
            if not _LETTER.search(rest):
                return _Label("bare", column, one_line(cell))
            words = [word for word in rest.split() if word not in ("for", "of", "in", "für")]
            is_prose = any(word.islower() for word in words)
            found.append(_Label("prose" if is_prose else "name", column, one_line(cell)))
    if found:
        return min(found)
    if row and first_column not in row and all(map(_amounts, row.values())):
        return _Label("none", -1, "")
    return None


def _amounts(cell: str) -> dict[str, float]:
    """By the decimal mark, the number in a cell such as `1.250 €`."""
    amounts = {}
    if len(cell) <= _MAX_LABEL_LENGTH and (found := _AMOUNT.fullmatch(cell)):
        digits = re.sub(r"[^-\u2212\d.,/:]", "", found[1].replace("(", "-"))
        for mark, text in as_numbers(digits).items():
            with suppress(ValueError):
                amounts[mark] = float(text)
    return amounts


def _by_shape(label: _Label, row: Cells, has_gap: bool, values: set[str]) -> str | None:
    """For totals that add nothing up, as when rows were edited or filtered out."""
    if label.kind in ("prose", "none"):
        return None
    others = {column: cell for column, cell in row.items() if column != label.column}
    only_numbers = any(column > label.column for column in others) and all(
        _amounts(cell) or cell.startswith("=") for cell in others.values()
    )
    # In lower case it is as likely an entry in a list of words.
    is_plain = bool(_PLAINLY_TOTAL.search(label.text)) and not label.text.islower()
    if has_gap and (only_numbers or (label.kind == "bare" and is_plain)):
        return f"it has `{label.text}`, and leaves a full column empty"
    if label.kind == "bare" and ":" in label.text:
        return f"it has `{label.text}`"
    names_group = _TOTAL.sub("", label.text).strip(" :-()") in values
    if only_numbers and is_plain and (label.kind == "bare" or names_group):
        return f"it has only `{label.text}` and numbers"
    return None


def _by_sums(
    rows: Sequence[Cells],
    order: Iterable[int],
    labels: Mapping[int, _Label],
    totals: dict[int, str],
    side: str,
) -> None:
    """Adds to `totals` the rows that sum all rows on one side, or those up to another total."""
    columns = {column for at in labels for column, cell in rows[at].items() if _amounts(cell)}
    everything, group = _Sums(), _Sums()
    for at in order:
        amounts = {
            (column, mark): amount
            for column, cell in rows[at].items()
            if column in columns
            for mark, amount in _amounts(cell).items()
        }
        if at in labels and at not in totals:
            label = labels[at]
            added = {
                key[0]: amount
                for key, amount in amounts.items()
                if group.match(key, amount, label, side)
                or everything.match(key, amount, label, side)
            }
            all_add_up = len(added) == len({column for column, _ in amounts})
            for column, amount in added.items():
                if _is_telling(label, column, amount, all_add_up):
                    has = f"it has `{label.text}`, and " if label.text else ""
                    totals[at] = f"{has}`{rows[at][column]}` is the sum of rows {side}"
        if at in totals:
            group = _Sums()
        else:
            everything.add(amounts)
            group.add(amounts)


def _is_telling(label: _Label, column: int, amount: float, all_add_up: bool) -> bool:
    """Numbers to the left of a text are likely ids, and 1 + 2 = 3."""
    if amount == 0:
        return False
    is_left, is_small = column < label.column, abs(amount) <= _MAX_CHANCE_SUM
    if label.kind in ("prose", "none"):
        return not (is_left or is_small)
    if is_small and (label.kind == "name" or label.text.islower()):
        return all_add_up and not is_left
    return True


class _Sums:
    """By column and decimal mark."""

    def __init__(self) -> None:
        self.sums: dict[tuple[int, str], float] = defaultdict(float)
        self.counts: Counter[tuple[int, str]] = Counter()

    def add(self, amounts: Mapping[tuple[int, str], float]) -> None:
        for key, amount in amounts.items():
            self.sums[key] += amount
            self.counts[key] += 1

    def match(self, key: tuple[int, str], amount: float, label: _Label, side: str) -> bool:
        if self.counts[key] == 1:
            is_clear = label.kind != "prose" and bool(_PLAINLY_TOTAL.search(label.text))
            return is_clear and side == "above" and amount == self.sums[key]
        return math.isclose(amount, self.sums[key], rel_tol=_ROUNDING)
