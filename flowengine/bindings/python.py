"""A Python function as a tool."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from flowengine import children
from flowengine.bindings.base import (
    IDEMPOTENCY_KEY,
    BindContext,
    Binding,
    Definition,
    ToolContext,
    ToolError,
    ToolResult,
    bad_arguments,
)
from flowengine.bindings.outcomes import lost, once_sent
from flowengine.bindings.python_errors import is_outcome_unknown
from flowengine.bindings.python_import import Unusable, find_function
from flowengine.bindings.python_signature import Signature
from flowengine.bindings.python_values import jsonable, with_numbers
from flowengine.spec.tools import PythonTool
from flowengine.threads import apart, in_thread
from flowengine.values import Json


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def _failure(error: BaseException) -> ToolError:
    if is_outcome_unknown(error):
        return lost(_described(error))
    return ToolError(_described(error))


def _result(value: Any) -> ToolResult:
    try:
        return ToolResult(jsonable(value))
    except BaseException as error:
        raise lost(f"It returned a value that cannot be read: {_described(error)}") from None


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
        if inspect.isasyncgen(value):
            value = [item async for item in value]
        else:
            value = await value
    except BaseException as error:
        raise _failure(error) from None
    return _result(value)


class PythonBinding(Binding):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, Signature(function)
        described = self._signature
        self.definitions = [
            Definition(name, described.description, described.input_schema, described.output_schema)
        ]

    def _typed(self, tool: Definition, arguments: Json) -> Json:
        try:
            return self._signature.typed(arguments)
        except Signature.SchemaError as mismatch:
            raise bad_arguments(tool, mismatch.problems) from None

    def accept(self, tool: Definition, arguments: Json) -> Json:
        accepted: Json = jsonable(with_numbers(self._typed(tool, arguments)))
        return accepted

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        children.guard()
        typed = self._typed(tool, arguments)
        call = self._signature.bound(typed, context.variables[IDEMPOTENCY_KEY])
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


def bind(spec: PythonTool, context: BindContext) -> Binding | None:
    try:
        function = find_function(spec.python, context.file, context.files)
        return PythonBinding(context.name, function)
    except Unusable as unusable:
        context.problems.error((context.node / "python").place, *unusable.args)
        return None
