"""Python data in the place of a file."""

import json
import os
import re
from collections.abc import Mapping
from math import isfinite
from typing import Any

from flowengine.errors import Invalid
from flowengine.spec.document import MAX_DEPTH, MAX_VALUES
from flowengine.text import one_line

#: YAML allows none of these as they are, or takes them for line ends.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def as_document(value: Any, name: str) -> str:
    """Python data as the text of a file, to be checked and recorded as one. Raises Invalid."""
    left = MAX_VALUES

    def refuse(path: tuple[str, ...], problem: str) -> Invalid:
        return Invalid(f"{name}: error: `{one_line('.'.join(path))}` {problem}.")

    def plain(value: Any, path: tuple[str, ...]) -> Any:
        nonlocal left
        if len(path) > MAX_DEPTH:
            raise refuse(path[:4], f"contains itself, or is nested deeper than {MAX_DEPTH}")
        if (left := left - 1) < 0:
            raise refuse(path[:1], f"has more values than the limit of {MAX_VALUES:,}")
        if isinstance(value, Mapping):
            if odd := [key for key in value if not isinstance(key, str | int)]:
                raise refuse(path, f"has the key {odd[0]!r}. Make it text")
            return {key: plain(child, (*path, str(key))) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [plain(child, (*path, str(at))) for at, child in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, str | int | None) or (isinstance(value, float) and isfinite(value)):
            return value
        hint = "Use text, a finite number, a list or a mapping"
        if callable(value) and path[:1] in (("tools",), ("output",)):
            hint = f"Pass it in the argument `{path[0]}`"
        raise refuse(path, f"is of the type {type(value).__name__}, which no file can hold. {hint}")

    text = json.dumps(plain(value, ()), indent=2, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"
