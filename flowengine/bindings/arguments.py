"""Renders templates that read `args`, where an argument may be absent or in a path."""

import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from flowengine.bindings.base import BindContext, ToolError, has_default
from flowengine.templates import Absent, Template, Variables
from flowengine.templates.pieces import Piece, reads
from flowengine.values import Json

T = TypeVar("T")
_MAX_DECODINGS = 4


def optional_arguments(schema: Json, context: BindContext) -> set[str]:
    """The arguments that are not required, and have no default and no pin."""
    return {
        name
        for name, about in schema["properties"].items()
        if not has_default(about)
        and name not in schema.get("required", ())
        and not (context.node / "with" / name).exists
    }


def without_nulls(variables: Variables) -> Variables:
    """Outside JSON, null can only mean that an argument is not given."""
    given = {name: value for name, value in variables.get("args", {}).items() if value is not None}
    return {**variables, "args": given}


def if_given(template: Template, render: Callable[[Template], T]) -> list[T]:
    """A list of the rendered value, which is empty if the template reads an absent argument."""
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
        given = {key: tree_given(child, variables) for key, child in tree.items()}
        return [{key: values[0] for key, values in given.items() if values}]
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
