"""The model's arguments in a binding's templates: absent ones, and those inside a path."""

import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from flowengine.bindings.base import BindContext, ToolError
from flowengine.templates import Absent, Template, Variables
from flowengine.templates.pieces import Piece, reads
from flowengine.values import Json

T = TypeVar("T")
_MAX_DECODINGS = 4


def optional_arguments(schema: Json, context: BindContext) -> set[str]:
    """Those that a call may leave with no value."""
    return {
        name
        for name, about in schema["properties"].items()
        if not (isinstance(about, dict) and "default" in about)
        and name not in schema.get("required", ())
        and not (context.node / "with" / name).exists
    }


def without_nulls(variables: Variables) -> Variables:
    """Outside JSON, null can only mean that an argument is not given."""
    given = variables.get("args", {})
    return {
        **variables,
        "args": {name: value for name, value in given.items() if value is not None},
    }


def if_given(template: Template, render: Callable[[Template], T]) -> list[T]:
    """What it renders to, or nothing if it reads an argument that was left out."""
    try:
        return [render(template)]
    except Absent:
        if reads(template, "args"):
            return []
        raise


def texts_given(templates: dict[str, Template], variables: Variables) -> dict[str, str]:
    return {
        name: text
        for name, template in templates.items()
        for text in if_given(template, lambda template: template.text(variables))
    }


def tree_given(tree: Any, variables: Variables) -> list[Any]:
    """As `if_given`, for a value whose keys and items may each be left out."""
    if isinstance(tree, Template):
        return if_given(tree, lambda template: template.value(variables))
    if isinstance(tree, dict):
        return [
            {key: value for key, child in tree.items() for value in tree_given(child, variables)}
        ]
    if isinstance(tree, list):
        return [[value for child in tree for value in tree_given(child, variables)]]
    return [tree]


def from_args(pieces: list[Piece]) -> bool:
    return any("args" in piece.origins for piece in pieces)


def check_stays_below(path: str) -> None:
    """Refuse a relative path that names its own folder or leaves it, encoded or not."""
    decoded = path
    for _ in range(_MAX_DECODINGS):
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
