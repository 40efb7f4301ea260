"""Whether the arguments of a call in a template fit the function that it calls."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.runtime import LoopContext

from flowengine.compiler.conditions import dotted
from flowengine.templates.sandbox import ENVIRONMENT
from flowengine.text import counted, listed, suggest

#: The filters that pass their arguments to a test, and how many they take before its name.
_SELECTS = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}


class ArgumentError(NamedTuple):
    word: str  # what to point at
    message: str
    hint: str | None


class _Call(NamedTuple):
    name: str
    arguments: list[nodes.Expr]
    keywords: list[str]
    unpacks: bool  # `*list` or `**object` may give what seems to be missing


def _range(start_or_stop: int, stop: int = 0, step: int = 1, /) -> None:
    """Python publishes no signature for `range`, nor for `dict`."""


def _dict(mapping: Any = None, /, **fields: Any) -> None: ...


def _map_attribute(*, attribute: str, default: Any = None) -> None:
    """What `map` takes when it names no filter."""


@cache
def _signature(function: Callable[..., Any], skipped: int) -> inspect.Signature | None:
    """Without what Jinja passes: its context, and the `skipped` values before the arguments."""
    function = inspect.unwrap(function)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some builds of MarkupSafe publish none.
        return None
    return inspect.Signature(parameters[skipped + hasattr(function, "jinja_pass_arg") :])


def _bind(call: _Call, function: Callable[..., Any], skipped: int) -> ArgumentError | None:
    signature = _signature(function, skipped)
    if signature is None:
        return None
    name, parameters = call.name, list(signature.parameters.values())
    kinds = {parameter.kind for parameter in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    usage = f"its arguments are {listed(positional)}" if positional else None

    if len(call.arguments) > len(positional) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        limit = f"at most {counted(len(positional), 'argument')}" if positional else "no arguments"
        return ArgumentError(name, f"`{name}` takes {limit}, but gets {len(call.arguments)}", usage)
    given = positional[: len(call.arguments)]
    for number, keyword in enumerate(call.keywords):
        if keyword in call.keywords[:number] or (keyword in given and keyword in named):
            return ArgumentError(keyword, f"`{name}` gets `{keyword}` twice", usage)
        if keyword not in named and inspect.Parameter.VAR_KEYWORD not in kinds:
            hint = suggest(keyword, named, "arguments")
            if positional and not named:
                hint = "give its arguments without names"
            return ArgumentError(keyword, f"`{name}` has no argument `{keyword}`", hint)
    for p in parameters:
        is_required = p.default is p.empty and p.name in positional + named
        if is_required and p.name not in given + call.keywords and not call.unpacks:
            return ArgumentError(name, f"`{name}` needs the argument `{p.name}`", usage)
    return None


def _forwarded_error(call: _Call, at: int) -> ArgumentError | None:
    """Check the call that `map` or `select` makes for each item, if its name is a literal."""
    name = call.arguments[at]
    if not (isinstance(name, nodes.Const) and isinstance(name.value, str)):
        return None
    inner = call._replace(name=name.value, arguments=call.arguments[at + 1 :])
    return _filter_error(inner) if call.name == "map" else _test_error(inner)


def _test_error(call: _Call) -> ArgumentError | None:
    test: Any = ENVIRONMENT.tests.get(call.name)
    return _bind(call, test, 1) if test else None


def _select_error(call: _Call) -> ArgumentError | None:
    name, at = call.name, _SELECTS[call.name]
    if len(call.arguments) > at:
        return _forwarded_error(call, at)
    example = "'FIELD', 'eq', 1" if at else "'eq', 1"
    hint = f"write it as `{name}({example})`"
    if call.keywords and not call.unpacks:
        keyword = call.keywords[0]
        return ArgumentError(keyword, f"`{name}` has no argument `{keyword}`", hint)
    if len(call.arguments) < at and not call.unpacks:
        return ArgumentError(name, f"`{name}` needs the name of a field", hint)
    return None


def _filter_error(call: _Call) -> ArgumentError | None:
    if call.name in _SELECTS:
        return _select_error(call)
    if call.name == "map" and call.arguments:
        return _forwarded_error(call, 0)
    if call.name == "map":
        return None if call.unpacks else _bind(call, _map_attribute, 0)
    if call.name == "format" and call.arguments and call.keywords:
        message = "`format` takes arguments with names or without, but not both"
        return ArgumentError(call.keywords[0], message, None)
    function = ENVIRONMENT.filters.get(call.name)
    return _bind(call, function, 1) if function else None


def argument_error(node: nodes.Filter | nodes.Test | nodes.Call) -> ArgumentError | None:
    keywords = [str(keyword.key) for keyword in node.kwargs]
    call = _Call("", node.args, keywords, bool(node.dyn_args or node.dyn_kwargs))
    if isinstance(node, nodes.Filter):
        return _filter_error(call._replace(name=node.name))
    if isinstance(node, nodes.Test):
        return _test_error(call._replace(name=node.name))
    match dotted(node.node):
        case ["range"]:
            return _bind(call._replace(name="range"), _range, 0)
        case ["dict" | "namespace" as name]:
            return _bind(call._replace(name=name), _dict, 0)
        case ["loop", "cycle" | "changed" as name]:
            return _bind(call._replace(name=name), getattr(LoopContext, name), 1)
    return None
