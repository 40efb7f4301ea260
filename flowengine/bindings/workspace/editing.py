"""Writes a file, or replaces one piece of it."""

import threading

from flowengine.bindings.base import ToolError
from flowengine.bindings.workspace.files import entry_at
from flowengine.bindings.workspace.folder import Folder, quoted

_MAX_EDITED_BYTES = 10_000_000
#: Steps that run in parallel may edit one file, and neither edit must be lost.
_changing = threading.Lock()


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ToolError("The text holds half a surrogate pair. Nothing was changed.") from None


def write(folder: Folder, path: str, text: str) -> str:
    _check_unicode(text)
    target, data = folder.resolve_to_change(path), text.encode()
    if path.endswith("/"):
        raise ToolError(f"{quoted(path)} names a folder. Name a file, and its folders are made.")
    with _changing, entry_at(folder.root, target, path, create=True) as entry:
        entry.replace(data)
    return f"Wrote {len(data):,} bytes to {entry.shown}."


def _only_place(text: str, old: str, shown: str) -> int:
    if (start := text.find(old)) < 0:
        raise ToolError(
            f"`old` was not found in {shown}. Nothing was changed. "
            "Read the file, and copy the text exactly, with its white space."
        )
    if text.find(old, start + 1) >= 0:
        raise ToolError(
            f"`old` occurs {max(text.count(old), 2):,} times in {shown}, and must occur once. "
            "Nothing was changed. Add some of the lines around it."
        )
    return start


def _shared_start(old: str, new: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differences, min(len(old), len(new)))


def _replaced(text: str, old: str, new: str, shown: str) -> tuple[str, int]:
    """The new text, and the line of the change. LF and CRLF match each other."""
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    start = _only_place(plain, old, shown)
    # What `old` and `new` share at either end stays as it is, even if its line ends are mixed.
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    start, end, new = start + head, start + len(old) - tail, new[head : len(new) - tail]
    is_crlf = [line.endswith("\r") for line in text.split("\n")[:-1]]
    first, last = plain.count("\n", 0, start), plain.count("\n", 0, end)
    if is_crlf and is_crlf[min(first, len(is_crlf) - 1)]:
        new = new.replace("\n", "\r\n")
    start, end = start + sum(is_crlf[:first]), end + sum(is_crlf[:last])
    return text[:start] + new + text[end:], first + 1


def edit(folder: Folder, path: str, old: str, new: str) -> str:
    _check_unicode(old + new)
    with _changing, entry_at(folder.root, folder.resolve_to_change(path), path) as entry:
        with entry.open() as file:
            data = file.read(_MAX_EDITED_BYTES + 1)
        encoding = entry.encoding(data)
        if len(data) > _MAX_EDITED_BYTES:
            limit = _MAX_EDITED_BYTES // 1_000_000
            raise ToolError(f"{entry.shown} is too large to edit: the limit is {limit} MB.")
        # Either handler carries bytes that are not valid through unchanged.
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        try:
            text, line = _replaced(data.decode(encoding, errors), old, new, entry.shown)
        except UnicodeDecodeError:
            raise ToolError(f"{entry.shown} is not valid UTF-16 text.") from None
        entry.replace(text.encode(encoding, errors))
    return f"Edited {entry.shown} at line {line}."
