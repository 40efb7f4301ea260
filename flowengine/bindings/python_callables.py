"""What a callable takes, seen through partials, decorators, methods and callable objects."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any, NamedTuple

from flowengine.bindings.python_import import Unusable

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Declared(NamedTuple):
    function: Any  # the innermost, in whose module the annotations were written
    signature: inspect.Signature  # without what is bound
    docstring: str
    bound: frozenset[str] = frozenset()


def declared(function: Any) -> Declared:
    """Raises Unusable."""
    try:
        found = _declared(function)
    except (TypeError, ValueError, RecursionError):
        hint = "call it from a function that has annotated parameters, and name that"
        raise Unusable("Python cannot tell which parameters it takes", hint) from None
    owner, _, name = getattr(found.function, "__qualname__", "").rpartition(".")
    if owner.rpartition(".")[2].isidentifier() and "self" in list(found.signature.parameters)[:1]:
        hint = f"add `instance = {owner}(…)` to the file, and name `instance.{name}`"
        raise Unusable(f"`{owner}.{name}` is a method, and has no instance to run on", hint)
    return found


def hides_signature(found: Declared) -> bool:
    """Whether it looks like a decorator's wrapper, which passes on whatever it gets."""
    kinds = {parameter.kind for parameter in found.signature.parameters.values()}
    if not kinds or not kinds <= set(VARIADIC):
        return False
    return Parameter.VAR_POSITIONAL in kinds or bool(getattr(found.function, "__closure__", None))


def _declared(function: Any) -> Declared:
    if isinstance(function, partial):
        found = _binding(_declared(function.func), function.args, function.keywords)
    elif inspect.ismethod(function):
        found = _binding(_declared(function.__func__), (function.__self__,), {})
    elif isinstance(getattr(function, "__signature__", None), inspect.Signature):
        found = Declared(inspect.unwrap(function), inspect.signature(function), "")
    elif hasattr(function, "__wrapped__"):
        found = _through_wrapper(function, _declared(function.__wrapped__))
    elif not inspect.isclass(function) and inspect.ismethod(function.__call__):
        found = _declared(function.__call__)
        if function.__call__.__doc__:
            return found
        found = found._replace(docstring="")
    else:
        found = Declared(function, inspect.signature(function), "")
    if function.__doc__ == partial.__doc__:
        return found
    return found._replace(docstring=inspect.getdoc(function) or found.docstring)


def _binding(inner: Declared, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Declared:
    free = {name: value for name, value in keywords.items() if name not in inner.bound}
    try:
        given = inner.signature.bind_partial(*args, **free).arguments
    except TypeError as error:
        hint = "bind only parameters that the function has"
        raise Unusable(f"what is bound does not fit the function: {error}", hint) from None
    parameters = inner.signature.parameters.values()
    named = {p.name for p in parameters if p.name in given and p.kind not in VARIADIC}
    left = inner.signature.replace(parameters=[p for p in parameters if p.name not in named])
    return inner._replace(signature=left, bound=inner.bound | named | set(keywords))


def _through_wrapper(wrapper: Any, inner: Declared) -> Declared:
    """`functools.wraps` claims the inner signature, even for a wrapper that takes another."""
    own: list[Parameter] = []
    with suppress(TypeError, ValueError):  # as for `lru_cache`, which is written in C
        own = list(inspect.signature(wrapper, follow_wrapped=False).parameters.values())
    kinds = {parameter.kind for parameter in own}
    if hasattr(wrapper, "dispatch"):  # `singledispatch` looks at the first positional argument.
        kinds = {Parameter.VAR_POSITIONAL}
    if Parameter.VAR_KEYWORD in kinds or not (own or inspect.isfunction(wrapper)):
        return inner
    known = inner.signature.parameters
    if Parameter.VAR_POSITIONAL in kinds:
        passed = [p for p in known.values() if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        own = [p.replace(kind=Parameter.POSITIONAL_ONLY) for p in passed]
        own += [p for p in known.values() if p.kind is Parameter.KEYWORD_ONLY]
    else:
        own = [p for p in own if p.name not in inner.bound]
    return inner._replace(signature=inner.signature.replace(parameters=own))
