"""A Python function as a tool."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from flowengine import children
from flowengine.bindings import base
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.bindings.outcomes import lost, once_sent
from flowengine.bindings.python_errors import is_outcome_unknown
from flowengine.bindings.python_import import Unusable, find_function
from flowengine.bindings.python_signature import Signature
from flowengine.bindings.python_values import jsonable, with_numbers
from flowengine.spec.tools import PythonTool
from flowengine.threads import apart, in_thread
from flowengine.values import Json


def _error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def _failure(error: BaseException) -> ToolError:
    message = _error_text(error)
    return lost(message) if is_outcome_unknown(error) else ToolError(message)


def _result(value: Any) -> ToolResult:
    try:
        return ToolResult(jsonable(value))
    except BaseException as error:
        raise lost(f"It returned a value that cannot be read: {_error_text(error)}") from None


def _blocking(call: Callable[[], Any], is_generator: bool) -> Any:
    try:
        value = call()
        if is_generator and inspect.isgenerator(value):  # Its body has yet to run.
            value = list(value)
    except BaseException as error:  # also a tool's `sys.exit`
        raise _failure(error) from None
    return value if inspect.isawaitable(value) else _result(value)


async def _awaited(call: Callable[[], Any]) -> ToolResult:
    try:
        value = call()
        value = [item async for item in value] if inspect.isasyncgen(value) else await value
    except BaseException as error:
        raise _failure(error) from None
    return _result(value)


class PythonBinding(base.Binding):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = found = Signature(function)
        definition = Definition(name, found.description, found.input_schema, found.output_schema)
        self.definitions = [definition]

    def accept(self, tool: Definition, arguments: Json) -> Json:
        accepted: Json = jsonable(with_numbers(self._signature.typed(tool, arguments)))
        return accepted

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        children.guard()
        typed = self._signature.typed(tool, arguments)
        call = self._signature.bound(typed, context.variables[base.IDEMPOTENCY_KEY])
        with once_sent():
            return await self._run(call)

    async def _run(self, call: Callable[[], Any]) -> ToolResult:
        function = self._function
        if not (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
            is_generator = inspect.isgeneratorfunction(inspect.unwrap(function))
            result = await in_thread(partial(_blocking, call, is_generator))
            if isinstance(result, ToolResult):
                return result
            call = partial(lambda: result)
        return await apart(_awaited(call))


def bind(spec: PythonTool, context: BindContext) -> PythonBinding | None:
    try:
        function = find_function(spec.python, context.file, context.files)
        return PythonBinding(context.name, function)
    except Unusable as unusable:
        context.problems.error((context.node / "python").place, *unusable.args)
        return None
