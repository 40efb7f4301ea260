"""A table as a spreadsheet saves it: its separator, its header and what the headings name."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from flowengine.errors import Invalid
from flowengine.text import nearest

_MAX_TITLE_ROWS = 50
_MAX_SHORT_WORD = 4
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_GLUED_ON = re.compile(r"^(total|net|gross)|(total|eur|usd|gbp|chf)$")


class Record(NamedTuple):
    row: int  # as a spreadsheet numbers it
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of its last column that is not empty."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell)


def read_table(file: str, text: str, names: Collection[str]) -> tuple[str, list[Record]]:
    """The separator, and the records from the header on. Raises Invalid if that is in doubt."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    wanted = {folded(name) for name in names}
    declared = _DECLARED_SEPARATOR.match(text)
    separator = declared[1] if declared else _separator(file, text, wanted)
    records = list(_records(file, text, separator, bool(declared)))
    top = records[: _MAX_TITLE_ROWS + 2]
    headers = _headers(top, wanted)
    if len(headers) == 1:
        return separator, records[headers[0] :]
    if naming := [top[at] for at in headers[1:]] or [r for r in top if _named(r, wanted)]:
        raise Invalid(
            f"{file}:{naming[0].line}: row {naming[0].row}: this may be the header, or not: it "
            "names an input, but a row above is as wide, or most rows below are wider. If it is, "
            "delete any rows above it; if not, name the header's columns after the inputs. Give "
            "every column a heading, and put quotes around each cell that holds the separator."
        )
    return separator, records


def _headers(top: list[Record], wanted: set[str]) -> list[int]:
    """The rows that name an input, are fuller than all above, and as wide as most below."""
    found, fullest = [], 0
    for at, record in enumerate(top):
        filled, below = sum(map(bool, record.cells)), top[at + 1 :]
        if filled > fullest and _named(record, wanted):
            wider = [other for other in below if other.width > record.width]
            if 2 * len(wider) <= len(below):
                found.append(at)
        fullest = max(fullest, filled)
    return found


def _separator(file: str, text: str, wanted: set[str]) -> str:
    """The one that gives a table whose header names inputs."""
    ranks = {}
    for separator in ",;\t|":
        top: list[Record] = []
        with suppress(Invalid):  # What stands above a broken row can still be the header.
            top += islice(_records(file, text, separator, False), _MAX_TITLE_ROWS + 2)
        named = [_named(record, wanted) for record in top]
        naming = [at for at, count in enumerate(named) if count]
        widest = max(naming, key=lambda at: top[at].width, default=0)
        at = min(_headers(top, wanted), default=widest)
        widths = [len(record.cells) for record in top[at : at + 2]] or [0]
        ranks[separator] = any(named) and min(widths) > 1, max(named, default=0), widths[0]
    best = max(ranks, key=ranks.__getitem__)
    if ranks[best][2] == 1 and ", " in text and not re.search(",[^ ]", text):
        return "\x1f"  # One column, whose commas are prose.
    return best


def _named(record: Record, wanted: set[str]) -> int:
    return len(wanted & {folded(cell) for cell in record.cells})


def _records(file: str, text: str, separator: str, skip_first: bool) -> Iterator[Record]:
    """Those that are not empty."""
    lines = islice((found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text)), skip_first, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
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


def folded(heading: str) -> str:
    """`Home Town`, `home-town` and `HomeTown` all head the input `home_town`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", heading)).casefold()


def resembles(heading: str, name: str) -> bool:
    """Whether each word of the one is like a word of the other."""
    ours, theirs = _words(heading), _words(name)
    for some, others in ((ours, theirs), (theirs, ours), ([folded(heading)], [folded(name)])):
        if some and all(any(_is_like(word, other) for other in others) for word in some):
            return True
    return False


def _words(heading: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", heading)
    return re.findall(r"[^\W\d_]+|\d+", " ".join(map(folded, re.split(r"[\W_]", spaced))))


def _is_like(one: str, other: str) -> bool:
    """`amounts`, `amuont` and `amt` are like `amount`; `country` is another word than `count`."""
    short, long = sorted((one, other), key=len)
    if short in (long, _GLUED_ON.sub("", long), re.sub("e?s$", "", re.sub("ies$", "y", long))):
        return True
    is_short = len(short) <= _MAX_SHORT_WORD
    if len(short) < 3 or (is_short and short[0] != long[0]):
        return False
    if len(long) - len(short) <= 1:
        return sorted(short) == sorted(long) or bool(nearest(short, [long], 0.8))
    is_skeleton = set(short[1:]) <= set(long) - set("aeiou")
    return is_short and (is_skeleton or long[:-3].startswith(short))
