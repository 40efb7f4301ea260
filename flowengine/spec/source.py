"""The text of the user's files, and places in it."""

import json
import os
import posixpath
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.text import nearest

MAX_FILE_BYTES = 10_000_000
#: The name of a workflow that a Python program gave as a mapping.
MAPPING = "<mapping>"


class Unreadable(ValueError):
    """The message completes the sentence "cannot read FILE: …"."""


class Source:
    def __init__(self, name: str, text: str, directory: Path | None = None) -> None:
        """`directory` is what `name` is relative to, if this was read as a file."""
        self.name, self.text, self.directory = name, text, directory

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]


class Place(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def find(self, pattern: str, skip: int = 0) -> "Place":
        """The match of `pattern` inside this place that follows `skip` others, else this place."""
        matches = list(re.compile(pattern).finditer(self.source.text, self.start, self.end))
        return Place(self.source, *matches[min(skip, len(matches) - 1)].span()) if matches else self


def seen_from(folder: Path, path: Path) -> str:
    """A relative path, so that a project can move with its traces and they name no home folder."""
    with suppress(ValueError):  # There is no relative path to another drive.
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return path.resolve().as_posix()


def decode_text(data: bytes) -> str:
    """UTF-8, or what a byte order mark says, with every line end as `\\n`."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except UnicodeEncodeError:
        raise Unreadable("this locale cannot spell its name; set PYTHONUTF8=1") from None
    except (OSError, ValueError) as error:
        raise Unreadable(str(getattr(error, "strerror", None) or error).lower()) from None
    if len(data) > limit:
        raise Unreadable(f"it is larger than the limit of {limit // 1_000_000} MB")
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return decode_text(read_bytes(path, limit))


class Program(NamedTuple):
    """What a Python program gives a workflow, and no trace holds."""

    functions: Mapping[str, Any] = {}  # by the name of a tool
    check_answer: Callable[[Any], str | None] | None = None  # gives what is wrong with it


class Files:
    """The files of a workflow, from disk or as a trace recorded them.

    A name is a path with forward slashes, relative to `directory`.
    """

    is_managed = False  # A workspace may leave out its `path`.

    def __init__(
        self,
        directory: Path,
        recorded: Mapping[str, str] | None = None,
        *,
        offline: bool = False,
        program: Program | None = None,
    ) -> None:
        self.directory, self.offline, self.program = directory, offline, program or Program()
        self.sources: dict[str, Source] = {}
        self._recorded = recorded or {}

    def name_of(self, path: str | os.PathLike[str]) -> str:
        whole = Path(os.path.abspath(self.directory / path))
        inside = whole.is_relative_to(self.directory)
        return (whole.relative_to(self.directory) if inside else Path(path)).as_posix()

    @staticmethod
    def beside(file: str, path: str) -> str:
        """The name of a path that is written in `file`."""
        path = path.replace("\\", "/")
        if Path(path).is_absolute():
            return path
        return posixpath.normpath(posixpath.join(posixpath.dirname(file), path))

    def written_in(self, place: Place, otherwise: str) -> str:
        """The file that a path at this place is relative to. A flag's is `otherwise`."""
        return (
            place.source.name if self.sources.get(place.source.name) is place.source else otherwise
        )

    def path(self, name: str) -> Path:
        return self.directory / name

    def read(self, name: str) -> Source:
        """Raises Unreadable. What is read here goes into the trace."""
        if name not in self.sources:
            if name in self._recorded:
                text = self._recorded[name]
            elif self.offline:
                raise Unreadable("the trace does not hold it")
            else:
                text = self.text_of(name)
            self.sources[name] = Source(name, text, self.directory)
        return self.sources[name]

    def text_of(self, name: str, limit: int = MAX_FILE_BYTES) -> str:
        """Raises Unreadable. It does not go into the trace."""
        return read_text(self.path(name), limit)

    def may_bind(self, kind: str, tool: str) -> bool:
        """Binding may import code, which a replay must never do."""
        return not self.offline

    def is_recorded(self, name: str) -> bool:
        return name in self._recorded

    def edited_since_recorded(self) -> list[str]:
        edited = []
        for name, source in self.sources.items():
            with suppress(Unreadable):
                if name in self._recorded and read_text(self.path(name)) != source.text:
                    edited.append(name)
        return edited

    def hint_for_missing(self, name: str) -> str | None:

        path = self.path(name)
        if self.offline or os.path.exists(path):
            return None
        close = os.path.isdir(path.parent) and nearest(path.name, os.listdir(path.parent))
        return f"did you mean `{close}`?" if close else None
