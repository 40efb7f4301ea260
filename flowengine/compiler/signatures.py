"""Whether the arguments of a call in a template fit the function that it calls."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.runtime import LoopContext

from flowengine.compiler.conditions import dotted
from flowengine.templates.sandbox import ENVIRONMENT
from flowengine.text import counted, listed, suggest

#: The filters that hand their arguments to a test, and how many they take before its name.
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


def _bind(call: _Call, function: Callable[..., Any], skipped: int) -> Iterator[ArgumentError]:
    signature = _signature(function, skipped)
    if signature is None:
        return
    name, parameters = call.name, list(signature.parameters.values())
    kinds = {parameter.kind for parameter in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    usage = f"its arguments are {listed(positional)}" if positional else None

    if len(call.arguments) > len(positional) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        most = f"at most {counted(len(positional), 'argument')}" if positional else "no arguments"
        yield ArgumentError(name, f"`{name}` takes {most}, but gets {len(call.arguments)}", usage)
        return
    given = positional[: len(call.arguments)]
    for number, keyword in enumerate(call.keywords):
        if keyword in call.keywords[:number] or (keyword in given and keyword in named):
            yield ArgumentError(keyword, f"`{name}` gets `{keyword}` twice", usage)
            return
        if keyword not in named and inspect.Parameter.VAR_KEYWORD not in kinds:
            hint = suggest(keyword, named, "arguments")
            if positional and not named:
                hint = "give its arguments without names"
            yield ArgumentError(keyword, f"`{name}` has no argument `{keyword}`", hint)
            return
    for p in parameters:
        is_required = p.default is p.empty and p.name in positional + named
        if is_required and p.name not in given + call.keywords and not call.unpacks:
            yield ArgumentError(name, f"`{name}` needs the argument `{p.name}`", usage)
            return


def _handed_on(call: _Call, at: int) -> _Call | None:
    """The call that `map` or `select` makes for each item, if the file spells out its name."""
    name = call.arguments[at]
    if isinstance(name, nodes.Const) and isinstance(name.value, str):
        return call._replace(name=name.value, arguments=call.arguments[at + 1 :])
    return None


def _test_errors(call: _Call) -> Iterator[ArgumentError]:
    test: Any = ENVIRONMENT.tests.get(call.name)
    if test:
        yield from _bind(call, test, 1)


def _select_errors(call: _Call) -> Iterator[ArgumentError]:
    name, at = call.name, _SELECTS[call.name]
    if len(call.arguments) > at:
        if inner := _handed_on(call, at):
            yield from _test_errors(inner)
    elif not call.unpacks:
        example = "'FIELD', " * at + "'eq', 1"
        hint = f"write it as `{name}({example})`"
        if call.keywords:
            keyword = call.keywords[0]
            yield ArgumentError(keyword, f"`{name}` has no argument `{keyword}`", hint)
        elif len(call.arguments) < at:
            yield ArgumentError(name, f"`{name}` needs the name of a field", hint)


def _filter_errors(call: _Call) -> Iterator[ArgumentError]:
    if call.name in _SELECTS:
        yield from _select_errors(call)
    elif call.name == "map" and call.arguments:
        if inner := _handed_on(call, 0):
            yield from _filter_errors(inner)
    elif call.name == "map":
        if not call.unpacks:
            yield from _bind(call, _map_attribute, 0)
    elif call.name == "format" and call.arguments and call.keywords:
        message = "`format` takes arguments with names or without, but not both"
        yield ArgumentError(call.keywords[0], message, None)
    elif call.name in ENVIRONMENT.filters:
        yield from _bind(call, ENVIRONMENT.filters[call.name], 1)


def argument_errors(node: nodes.Filter | nodes.Test | nodes.Call) -> Iterator[ArgumentError]:
    keywords = [str(keyword.key) for keyword in node.kwargs]
    call = _Call("", node.args, keywords, bool(node.dyn_args or node.dyn_kwargs))
    if isinstance(node, nodes.Filter):
        yield from _filter_errors(call._replace(name=node.name))
    elif isinstance(node, nodes.Test):
        yield from _test_errors(call._replace(name=node.name))
    else:
        match dotted(node.node):
            case ["range"]:
                yield from _bind(call._replace(name="range"), _range, 0)
            case ["dict" | "namespace" as name]:
                yield from _bind(call._replace(name=name), _dict, 0)
            case ["loop", "cycle" | "changed" as name]:
                yield from _bind(call._replace(name=name), getattr(LoopContext, name), 1)
