"""A tool whose function a Python program gives."""

from flowengine.bindings.base import BindContext
from flowengine.bindings.python import PythonBinding, bind_function
from flowengine.bindings.python_import import Unusable
from flowengine.spec.local_tools import FunctionTool


def bind(spec: FunctionTool, context: BindContext) -> PythonBinding | None:
    def given() -> object:
        function = context.files.program.functions[context.name]
        if not callable(function):
            raise Unusable(f"`{context.name}` is not a function", "name a function")
        return function

    return bind_function(given, context, context.node.key)
