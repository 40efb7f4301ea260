"""Rows that may be a spreadsheet's totals, which must not run as data."""

import math
import re
from collections.abc import Iterator
from itertools import product

from flowengine.batch.cells import as_numbers

Cells = dict[int, str]  # those that are not empty, by column

_MAX_LABEL_LENGTH = 60
_MAX_CHANCE_SUM = 9  # Ratings and small counts add up by chance.
_ROUNDING = 0.005
_TOTAL = re.compile(
    r"(?<![^\W\d_])((grand|sub|sous)[-\s]?)?"
    r"(tota(ls?|le|li|les|al|ux|lt)|sum|somme|somma|suma|summa|razem|yhteensä|итого|всего"
    r"|(zwischen|gesamt|end|teil)?(summen?|ergebnis)|(ins)?gesamt(betrag)?|eindtotaal)"
    r"( g[eé]n[eé]ral[e]?| geral| for| of| in| für)?(?![^\W\d_])|[合小总總][计計]",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"=.+|([A-Z]{3} )?\W*\d[\d\W]*([^\W\d_]{1,5}\.?)?")


def find_totals(rows: list[Cells]) -> set[int]:
    """The indexes of the rows that have a label, or may be a total without one and add up."""
    first_column = min((min(row) for row in rows if row), default=0)
    fullest = max(map(len, rows), default=0)
    totals = set()
    suspects: dict[int, int] = {}  # with the fewest rows that each must add up
    for at, row in enumerate(rows):
        if first_column not in row and all(map(_AMOUNT.fullmatch, row.values())):
            suspects[at] = 2
        for column, cell in row.items():
            if len(cell) <= _MAX_LABEL_LENGTH and _TOTAL.search(cell):
                words = re.findall(r"[^\W\d_]+", _TOTAL.sub("", cell))
                is_code = "SUM(" in cell and len(row) == fullest  # A formula can be data too.
                is_phrase = is_code or any(word.islower() for word in words)
                suspects[at] = 2 if is_phrase else 1
                is_alone = not words and not (cell.isalpha() and cell.islower())
                if is_alone and (len(row) < fullest or re.search(r"[\d:=]", "".join(row.values()))):
                    totals.add(at)
                if not is_phrase and any(_AMOUNT.fullmatch(row[c]) for c in row if c > column):
                    totals.add(at)
    if suspects.keys() - totals:
        _add_sums(rows, suspects, totals)
    return totals


def _add_sums(rows: list[Cells], suspects: dict[int, int], totals: set[int]) -> None:
    """Nothing but a sum tells `Total amount due` from the review `Total waste of money`."""
    amounts = [dict(_amounts(row)) for row in rows]
    for step, is_subtotal in product((1, -1), (True, False)):
        sums: dict[tuple[int, str], float] = {}
        count = 0
        for at in range(len(rows))[::step]:
            if at in suspects and count >= suspects[at]:
                for key, amount in amounts[at].items():
                    adds_up = math.isclose(amount, sums.get(key, 0), rel_tol=_ROUNDING)
                    if adds_up and abs(amount) > _MAX_CHANCE_SUM:
                        totals.add(at)
            if at not in totals:
                sums |= {key: sums.get(key, 0) + amount for key, amount in amounts[at].items()}
                count += 1
            elif is_subtotal:
                sums, count = {}, 0


def _amounts(row: Cells) -> Iterator[tuple[tuple[int, str], float]]:
    """By column and decimal mark, the numbers in cells such as `1.250 €`."""
    for column, cell in row.items():
        if len(cell) <= _MAX_LABEL_LENGTH and _AMOUNT.fullmatch(cell) and cell[0] != "=":
            digits = re.sub(r"[^-\u2212\d.,/:]", "", cell.replace("(", "-")).rstrip(".")
            for mark, text in as_numbers(digits).items():
                yield (column, mark), float(text)
