"""A table as a spreadsheet saves it: its separator, its header and its records."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from flowengine.errors import Invalid

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


class Record(NamedTuple):
    row: int  # as a spreadsheet numbers it
    line: int
    cells: list[str]


class Table(NamedTuple):
    separator: str
    titles: list[Record]  # above the header
    header: Record
    records: list[Record]


def folded(heading: str) -> str:
    """`Home Town`, `home-town` and `HomeTown` all head the input `home_town`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", heading)).casefold()


def read_table(file: str, text: str, names: Collection[str]) -> Table | None:
    """The header is the row that holds the most of `names`. None if the table is empty."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    declared = _DECLARED_SEPARATOR.match(text)
    wanted = {folded(name) for name in names}
    candidates = []
    for order, separator in enumerate(declared[1] if declared else _SEPARATORS):
        top: list[Record] = []
        with suppress(Invalid):  # What stands above a broken row can still be the header.
            top += islice(_records(file, text, separator, bool(declared)), _MOST_TITLE_ROWS + 1)
        for record, following in zip_longest(top, top[1:]):
            found = len(wanted & {folded(cell) for cell in record.cells})
            # A title may be an input's name too, but it stands alone in its row.
            is_wide = found > 0 and sum(map(bool, record.cells)) > 1
            is_wide &= following is None or len(following.cells) > 1  # Else it is prose.
            rank = found, is_wide, -record.line, len(record.cells), -order
            candidates.append((rank, separator, record.line))
    (*_, width, _), separator, line = max(candidates, default=((0, False, 0, 0, 0), ",", 0))
    if width == 1 and not declared and ", " in text and not re.search(",[^ ]", text):
        separator = ";" if ";" not in text else separator  # One column, whose commas are prose.
    records = list(_records(file, text, separator, bool(declared)))
    at = next((at for at, record in enumerate(records) if record.line == line), 0)
    return Table(separator, records[:at], records[at], records[at + 1 :]) if records else None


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
