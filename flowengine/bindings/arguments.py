"""The model's arguments in a binding's templates: absent ones, and those inside a path."""

import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from flowengine.bindings.base import Site, ToolError
from flowengine.templates import Absent, Scope, Template
from flowengine.templates.pieces import Piece, reads
from flowengine.values import Json

T = TypeVar("T")
_MOST_DECODINGS = 4


def optional_arguments(schema: Json, site: Site) -> set[str]:
    """Those that a call may leave with no value."""
    return {
        name
        for name, about in schema["properties"].items()
        if not (isinstance(about, dict) and "default" in about)
        and name not in schema.get("required", ())
        and not (site.spot / "with" / name).exists
    }


def without_nulls(scope: Scope) -> Scope:
    """Outside JSON, null can only mean that an argument is not given."""
    given = scope.get("args", {})
    return {**scope, "args": {name: value for name, value in given.items() if value is not None}}


def if_given(template: Template, render: Callable[[Template], T]) -> list[T]:
    """What it renders to, or nothing if it reads an argument that was left out."""
    try:
        return [render(template)]
    except Absent:
        if reads(template, "args"):
            return []
        raise


def texts_given(templates: dict[str, Template], scope: Scope) -> dict[str, str]:
    return {
        name: text
        for name, template in templates.items()
        for text in if_given(template, lambda template: template.text(scope))
    }


def tree_given(tree: Any, scope: Scope) -> list[Any]:
    """As `if_given`, for a value whose keys and items may each be left out."""
    if isinstance(tree, Template):
        return if_given(tree, lambda template: template.value(scope))
    if isinstance(tree, dict):
        return [{key: value for key, child in tree.items() for value in tree_given(child, scope)}]
    if isinstance(tree, list):
        return [[value for child in tree for value in tree_given(child, scope)]]
    return [tree]


def from_args(pieces: list[Piece]) -> bool:
    return any("args" in piece.origins for piece in pieces)


def check_stays_below(path: str) -> None:
    """Refuse a relative path that names its own folder or leaves it, encoded or not."""
    decoded = path
    for _ in range(_MOST_DECODINGS):
        decoded = unquote(decoded)
    depth = 0
    for segment in re.split(r"[/\\]", decoded):
        # Some servers drop what follows `;` before they look at the dots.
        depth += {"..": -1, ".": 0, "": 0}.get(segment.partition(";")[0] or segment, 1)
        if depth < 0:
            break
    if depth <= 0:
        raise ToolError(
            "An argument that is part of a path cannot be empty or `.`, or climb with `..`. "
            "Nothing was done. Call it again with a plain name."
        )
