"""Wording that messages share, and text made safe for a terminal."""

import re
import time
from collections.abc import Iterable, Sequence
from itertools import takewhile

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_LISTED = 20


def printable(text: str) -> str:
    """Escape terminal control characters and bidirectional overrides."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    if len(text) <= width and text.isprintable() and " " not in text:  # such as a name
        return text
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def common_length(sequences: Sequence[Sequence[object]]) -> int:
    """Of the start that they all have."""
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in takewhile(lambda column: column.count(column[0]) == len(column), columns))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount == 0 or amount >= 1 else f"${amount:.4f}"


def utc_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def listed(names: Iterable[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    rest = len(quoted) - _MAX_LISTED
    return ", ".join(quoted[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower, 1, cutoff)
    return by_lower[close[0]] if close else None


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    """The hint for an unknown name: the nearest one, and those that exist."""
    names = list(known)
    if not names:
        return f"there are no {plural}"
    close = nearest(name, names)
    return (f"did you mean `{close}`? The " if close else "the ") + f"{plural} are {listed(names)}"
