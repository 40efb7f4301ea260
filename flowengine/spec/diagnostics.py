"""Errors and warnings in the user's files, printed as a compiler prints them."""

import unicodedata
from typing import Literal, NamedTuple

from flowengine.errors import Invalid
from flowengine.spec.source import Place
from flowengine.text import counted, printable
from flowengine.values import Json

_WINDOW = 60
MAX_ERRORS = 200


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(char) else 2 if unicodedata.east_asian_width(char) in "WF" else 1
        for char in text
    )


class Diagnostic(NamedTuple):
    severity: Literal["error", "warning"]
    place: Place
    message: str
    hint: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.severity}: {self.message}", *self._excerpt()]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return printable("\n".join(lines))

    def _excerpt(self) -> list[str]:
        source, start, end = self.place
        line_start = start - self.place.column + 1
        before = source.text[max(line_start, start - _WINDOW) : start]
        after = source.text[start : start + _WINDOW * 2].partition("\n")[0]
        if not before and not after:
            return []
        before = ("…" if start - line_start > _WINDOW else "") + before
        before, marked, after = (
            printable(part.replace("\t", " ")) for part in (before, after[: end - start], after)
        )
        number = str(self.place.line)
        caret = " " * _width(before) + "^" * max(1, _width(marked))
        return [f"  {number} | {before}{after}", f"  {' ' * len(number)} | {caret}"]

    def as_json(self) -> Json:
        place = self.place
        where = {"file": place.source.name, "line": place.line, "column": place.column}
        return {"severity": self.severity, **where, "message": self.message, "mend": self.hint}


class InvalidFile(Invalid):
    """A file has errors. `diagnostics` holds its warnings too."""

    def __init__(self, diagnostics: list[Diagnostic], more: bool = False) -> None:
        errors = sum(found.severity == "error" for found in diagnostics)
        count = ("The first " if more else "") + counted(errors, "error")
        super().__init__("\n\n".join([*map(str, diagnostics), f"{count}. Nothing ran."]))
        self.diagnostics = diagnostics


class Diagnostics:
    """Collects errors and warnings, so that all are reported at once."""

    def __init__(self) -> None:
        self._found: dict[Diagnostic, None] = {}
        self.errors = 0

    def error(self, place: Place, message: str, hint: str | None = None) -> None:
        self._found[Diagnostic("error", place, message, hint)] = None
        self.errors += 1
        if self.errors >= MAX_ERRORS:
            raise InvalidFile(self.sorted(), more=True)

    def warn(self, place: Place, message: str, hint: str | None = None) -> None:
        self._found[Diagnostic("warning", place, message, hint)] = None

    def sorted(self) -> list[Diagnostic]:
        return sorted(self._found, key=lambda found: (found.place.source.name, found.place.start))

    def raise_errors(self) -> None:
        if self.errors:
            raise InvalidFile(self.sorted())
