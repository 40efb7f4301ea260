"""A table as a spreadsheet saves it: its separator, its header and its records."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from flowengine.batch.headings import folded
from flowengine.errors import Invalid
from flowengine.text import one_line

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_MAX_TITLE_ROWS = 50
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


class Record(NamedTuple):
    row: int  # as a spreadsheet numbers it
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        """The number of its last column that is not empty."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell)


class Table(NamedTuple):
    separator: str
    titles: list[Record]  # above the header
    header: Record
    records: list[Record]


def read_table(file: str, text: str, names: Collection[str]) -> Table | None:
    """None if the table is empty. Raises Invalid if either of two rows may be the header."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    wanted = {folded(name) for name in names}
    declared = _DECLARED_SEPARATOR.match(text)
    separator = declared[1] if declared else _separator(file, text, wanted)
    records = list(_records(file, text, separator, bool(declared)))
    if not records:
        return None
    at, doubt = _header(records[: _MAX_TITLE_ROWS + 2], wanted)
    if doubt:
        raise Invalid(f"{file}:{records[at].line}: row {records[at].row}: {doubt}.")
    return Table(separator, records[:at], records[at], records[at + 1 :])


def _separator(file: str, text: str, wanted: set[str]) -> str:
    """The one that gives a table whose header names inputs."""
    ranks = {}
    for separator in _SEPARATORS:
        top: list[Record] = []
        with suppress(Invalid):  # What stands above a broken row can still be the header.
            top += islice(_records(file, text, separator, False), _MAX_TITLE_ROWS + 2)
        if top:
            at, _ = _header(top, wanted)
            is_split = all(len(record.cells) > 1 for record in top[at : at + 2])
            is_table = is_split and _named(top[at], wanted) > 0
            named = max(_named(record, wanted) for record in top)
            ranks[separator] = is_table, named, len(top[at].cells)
    best = max(ranks, key=lambda separator: ranks[separator], default=",")
    is_one_column = best in ranks and ranks[best][2] == 1
    if is_one_column and ", " in text and not re.search(",[^ ]", text):
        return _NO_SEPARATOR  # Its commas are prose.
    return best


def _named(record: Record, wanted: set[str]) -> int:
    return len(wanted & {folded(cell) for cell in record.cells})


def _header(top: list[Record], wanted: set[str]) -> tuple[int, str | None]:
    """The index of the first full row, and the other reading if there is one."""
    # Only a row that is fuller than all above it can have nothing but titles above it.
    fuller = [0]
    for at, record in enumerate(top):
        if record.filled > top[fuller[-1]].filled:
            fuller.append(at)
    naming = [at for at in fuller if _named(top[at], wanted)]
    if not naming:
        at = next(at for at in fuller if not _is_narrow(top, at) or at == fuller[-1])
        if other := next((record for record in top if _named(record, wanted)), None):
            return at, (
                f"this names no input, and row {other.row} does, but has a row as full as itself "
                "above it; if this is the header, name its columns after the inputs; "
                f"if row {other.row} is, delete the rows above that"
            )
        return at, None
    full = [at for at in naming if not _is_narrow(top, at)]
    if not full:
        at = naming[-1]
        wider = next(record for record in top[at:] if record.extent > top[at].extent)
        return at, (
            f"this names an input, but most rows are wider: in row {wider.row}, "
            f"`{one_line(wider.cells[wider.extent - 1], 40)}` is beyond the header; "
            "if this is a title, name the columns below after the inputs; if it is the header, "
            "give every column a heading, or put quotes around each cell that holds the separator"
        )
    if len(full) > 1:
        return full[0], (
            f"this or row {top[full[1]].row} may be the header; if this is a title, delete it; "
            "if it is the header, give every column a heading"
        )
    return full[0], None


def _is_narrow(top: list[Record], at: int) -> bool:
    """A few rows with a remark beside them do not make the table wider."""
    below, extent = top[at + 1 :], top[at].extent
    return 2 * sum(record.extent > extent for record in below) > len(below)


def _records(file: str, text: str, separator: str, skip_first: bool) -> Iterator[Record]:
    """Those that are not empty."""
    lines = (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))
    reader = csv.reader(
        islice(lines, skip_first, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    row, line = 1, 1 + skip_first
    try:
        for cells in reader:
            cells = [cell if "\n" in cell.strip() else cell.strip() for cell in cells]
            if any(cells):
                yield Record(row, line, cells)
            row, line = row + 1, reader.line_num + 1 + skip_first
    except csv.Error:
        raise Invalid(
            f"{file}:{line}: row {row}: a cell opens with a quote, and does not end with one. "
            'Put the whole cell in quotes, and double each quote inside it: "a ""b"" c".'
        ) from None
