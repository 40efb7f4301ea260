"""A row as a score reads it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from flowengine.batch.identity import digests_of, id_of
from flowengine.batch.rows import Row
from flowengine.compiler import shapes
from flowengine.compiler.shapes import Shape
from flowengine.values import Json, type_name

_KEY_DIGITS = 10


@lru_cache(maxsize=1024)
def _as_name(heading: str) -> str:
    return re.sub(r"\W+", "_", heading).strip("_").lower()


def row_variable(row: Row) -> Json:
    """Every column, with inputs in their types. `True Label` is also `true_label`."""
    return {_as_name(key): cell for key, cell in row.written.items()} | row.written | row.inputs


def row_shape(rows: Iterable[Row]) -> Shape:
    kinds: dict[str, set[str]] = {}
    for row in rows:
        for name, value in row_variable(row).items():
            kinds.setdefault(name, set()).add(type_name(value))
    known = {
        name: shapes.scalar(*found)._replace(others=shapes.ANY) for name, found in kinds.items()
    }
    return shapes.object_of(known)


def row_keys(rows: Sequence[Row]) -> list[str]:
    """What pairs a row with itself in a baseline: its inputs, wherever it stands."""
    seen: dict[str, int] = {}
    keys = []
    for row in rows:
        content = id_of(digests_of(row.own))
        seen[content] = seen.get(content, 0) + 1
        keys.append(id_of(content, seen[content])[:_KEY_DIGITS])
    return keys
