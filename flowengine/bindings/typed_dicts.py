"""Before Python 3.12, pydantic reads only the `TypedDict` of typing_extensions."""

import operator
import sys
import types
import typing
from functools import reduce
from typing import Any, get_args, get_origin, get_type_hints

import typing_extensions


def backport(annotation: Any, parents: tuple[Any, ...] = ()) -> Any:
    """Replaces each `typing.TypedDict` in the annotation, unless it is recursive."""
    if sys.version_info >= (3, 12) or annotation in parents:
        return annotation
    if typing.is_typeddict(annotation):
        hints = get_type_hints(annotation, include_extras=True)
        fields = {name: backport(hint, (*parents, annotation)) for name, hint in hints.items()}
        for name in annotation.__optional_keys__:
            if get_origin(fields[name]) not in (typing.Required, typing.NotRequired):
                fields[name] = operator.getitem(typing.NotRequired, fields[name])
        copy = typing_extensions.TypedDict(annotation.__name__, fields)  # type: ignore[misc]
        copy.__doc__ = annotation.__doc__
        return copy
    origin, given = get_origin(annotation), get_args(annotation)
    arguments = tuple(backport(argument, parents) for argument in given)
    if all(map(operator.is_, arguments, given)):
        return annotation
    if origin is types.UnionType:
        return reduce(operator.or_, arguments)
    return origin[arguments if arguments[1:] else arguments[0]]
