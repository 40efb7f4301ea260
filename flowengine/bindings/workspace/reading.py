"""Reads some lines of a file of any size."""

import io
from collections.abc import Iterator

from flowengine.bindings.base import ToolError
from flowengine.bindings.output import Scrub
from flowengine.bindings.workspace.files import SNIFFED_BYTES, entry_at
from flowengine.bindings.workspace.folder import Folder

_MAX_CHARACTERS = 60_000
#: Far more than is shown, so that a secret is whole when the line is scrubbed.
_KEPT_OF_A_LINE = 300_000


def _lines(file: io.TextIOWrapper) -> Iterator[str]:
    while line := file.readline(_KEPT_OF_A_LINE):
        yield line
        while line and not line.endswith("\n"):
            line = file.readline(_KEPT_OF_A_LINE)


def read(folder: Folder, path: str, offset: int, limit: int, scrub: Scrub) -> str:
    shown: list[str] = []
    first, number, size = max(offset, 1), 0, 0
    with entry_at(folder.root, folder.resolve(path), path) as entry, entry.open() as file:
        encoding = entry.encoding(file.read(SNIFFED_BYTES))
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, "replace", newline="\n")
        for number, line in enumerate(_lines(text), 1):
            if number < first:
                continue
            size += len(line)
            if len(shown) == limit or (shown and size > _MAX_CHARACTERS):
                shown.append(f"[Lines {first} to {number - 1}. Read on with offset {number}.]")
                break
            if len(line) > _MAX_CHARACTERS:
                note = f"[Line {number} is cut after {_MAX_CHARACTERS:,} characters.]"
                line = f"{scrub(line)[:_MAX_CHARACTERS]}\n{note}\n"
            shown.append(line)
    if first > max(number, 1):
        raise ToolError(f"{entry.shown} ends at line {number}, before this offset.")
    return "".join(shown).removeprefix("\ufeff")
