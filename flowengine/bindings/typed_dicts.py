"""Before Python 3.12, pydantic reads only the `TypedDict` of typing_extensions."""

import operator
import sys
import types
import typing
from functools import reduce
from typing import Any, get_args, get_origin, get_type_hints

import typing_extensions


def readable(annotation: Any, around: tuple[Any, ...] = ()) -> Any:
    """The annotation with a twin for each `typing.TypedDict`, unless that holds itself."""
    if sys.version_info >= (3, 12) or annotation in around:
        return annotation
    if typing.is_typeddict(annotation):
        hints = get_type_hints(annotation, include_extras=True)
        fields = {name: readable(hint, (*around, annotation)) for name, hint in hints.items()}
        for name in annotation.__optional_keys__:
            if get_origin(fields[name]) not in (typing.Required, typing.NotRequired):
                fields[name] = operator.getitem(typing.NotRequired, fields[name])
        twin = typing_extensions.TypedDict(annotation.__name__, fields)  # type: ignore[misc]
        twin.__doc__ = annotation.__doc__
        return twin
    origin, given = get_origin(annotation), get_args(annotation)
    arguments = tuple(readable(argument, around) for argument in given)
    if all(map(operator.is_, arguments, given)):
        return annotation
    if origin is types.UnionType:
        return reduce(operator.or_, arguments)
    return origin[arguments if arguments[1:] else arguments[0]]
