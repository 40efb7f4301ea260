"""A Python function as a tool."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from flowengine import children
from flowengine.bindings import base
from flowengine.bindings.base import (
    BindContext,
    Definition,
    ResultLost,
    ToolContext,
    ToolError,
    ToolResult,
)
from flowengine.bindings.outcomes import lost, once_sent
from flowengine.bindings.output import media
from flowengine.bindings.python_import import Unusable, find_function
from flowengine.bindings.python_signature import Signature
from flowengine.bindings.python_values import jsonable, with_numbers
from flowengine.context import Context
from flowengine.images import media_type_of
from flowengine.spec.source import Place
from flowengine.spec.tools import PythonTool
from flowengine.threads import apart, in_thread
from flowengine.values import Json

_MAX_ITEMS = 1_000_000


def _failure(error: BaseException) -> ToolError:
    if isinstance(error, ResultLost):
        return error
    from flowengine.bindings.python_errors import error_text, is_outcome_unknown

    message = error_text(error)
    return lost(message) if is_outcome_unknown(error) else ToolError(message)


def _from_bytes(data: bytes) -> ToolResult:
    if media_type_of(data) or re.search(rb"[\x00-\x06]", data):  # No text holds these.
        return ToolResult(*media(data, ""))
    return ToolResult(data.decode(errors="replace"))


def _result(value: Any) -> ToolResult:
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    try:
        return ToolResult(jsonable(value))
    except BaseException as error:
        from flowengine.bindings.python_errors import error_text

        raise lost(f"It returned a value that cannot be read: {error_text(error)}") from None


def _within_limit(items: list[Any]) -> list[Any]:
    """A generator may never end, and a timeout cannot stop a thread from filling the memory."""
    if len(items) > _MAX_ITEMS:
        raise lost(f"It yielded more than the limit of {_MAX_ITEMS:,} items.")
    return items


def _is_pending(value: Any) -> bool:
    return inspect.isawaitable(value) or inspect.isasyncgen(value)


def _blocking(call: Callable[[], Any], is_generator: bool) -> Any:
    try:
        value = call()
        if is_generator and inspect.isgenerator(value):  # Its body has yet to run.
            value = _within_limit(list(islice(value, _MAX_ITEMS + 1)))
    except BaseException as error:  # also a tool's `sys.exit`
        raise _failure(error) from None
    return value if _is_pending(value) else _result(value)


async def _awaited(call: Callable[[], Any]) -> ToolResult:
    try:
        value = call()
        while inspect.isawaitable(value):  # An async wrapper may return a coroutine.
            value = await value
        if inspect.isasyncgen(value):
            items: list[Any] = []
            async for item in value:
                items.append(item)
                _within_limit(items)
            value = items
    except BaseException as error:
        raise _failure(error) from None
    return _result(value)


class PythonBinding(base.Binding):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = found = Signature(function)
        definition = Definition(name, found.description, found.input_schema, found.output_schema)
        self.definitions, self.warnings = [definition], found.warnings
        self.takes_context = bool(found.context_names)

    def accept(self, tool: Definition, arguments: Json) -> Json:
        typed = self._signature.typed(tool, arguments)
        if all(type(value) in (str, int, bool) for value in typed.values()):
            return typed
        accepted: Json = jsonable(with_numbers(typed))
        return accepted

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        children.guard()
        typed = self._signature.typed(tool, arguments)
        key = context.variables[base.IDEMPOTENCY_KEY]
        call = self._signature.bound(typed, Context(context.deps, context.run, context.at, key))
        with once_sent():
            return await self._run(call)

    async def _run(self, call: Callable[[], Any]) -> ToolResult:
        function = self._function
        if not (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
            result = await in_thread(partial(_blocking, call, self._signature.is_generator))
            if isinstance(result, ToolResult):
                return result
            call = partial(lambda: result)
        return await apart(_awaited(call))


def bind(spec: PythonTool, context: BindContext) -> PythonBinding | None:
    find = partial(find_function, spec.python, context.file, context.files)
    return bind_function(find, context, (context.node / "python").place)


def bind_function(
    find: Callable[[], Any], context: BindContext, place: Place
) -> PythonBinding | None:
    try:
        binding = PythonBinding(context.name, find())
    except Unusable as unusable:
        context.problems.error(place, *unusable.args)
        return None
    for message, hint in binding.warnings:
        context.problems.warn(place, message, hint)
    return binding
