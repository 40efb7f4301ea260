"""Evaluates a function's annotations, also those whose types only a type checker imports."""

import ast
import inspect
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin, get_type_hints

from flowengine.context import Context


class Unimportable(Exception):
    """A name under `if TYPE_CHECKING` cannot be had at run time."""


class Annotations:
    def __init__(self, function: Any) -> None:
        module = sys.modules.get(getattr(function, "__module__", None) or "")
        # A copy, so that what is imported here does not change the module.
        self._names = dict(getattr(function, "__globals__", vars(module) if module else {}))
        self._names |= {found.__name__: found for found in getattr(function, "__type_params__", ())}

    def _evaluated(self, annotation: Any) -> Any:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, self._names, {}, include_extras=True)["it"]

    def of_result(self, annotation: Any) -> Any:
        """Any type may be returned, so none is worth an import or an error."""
        with suppress(Exception):
            return self._evaluated(annotation)
        return inspect.Signature.empty

    def is_context(self, annotation: Any) -> bool:
        """The type of its `deps` is not looked at, since it may exist only for a type checker."""
        if isinstance(annotation, ForwardRef):
            annotation = annotation.__forward_arg__
        if isinstance(annotation, str):
            written = re.match(r"""['"]?(?:[\w.]*(?:Optional|Annotated)\[)?([\w.]+)""", annotation)
            if written and "Context" in written[1]:
                with suppress(Exception):
                    return self.is_context(self.of_parameter(written[1]))
            with suppress(Exception):
                return self.is_context(self._evaluated(annotation))
            return False
        origin = get_origin(annotation)
        if origin in (Annotated, Union, UnionType):
            inner = get_args(annotation)
            return any(map(self.is_context, inner[:1] if origin is Annotated else inner))
        if hasattr(annotation, "__value__"):  # from a `type` statement
            with suppress(Exception):
                return self.is_context(annotation.__value__)
        return (origin or annotation) is Context

    def of_parameter(self, annotation: Any) -> Any:
        """Raises Unimportable, or whatever evaluating the annotation does."""
        while True:
            try:
                return self._evaluated(annotation)
            except NameError as error:
                self._define(error)
            except TypeError:
                if isinstance(annotation, str):
                    raise
                return annotation  # pydantic reports what it cannot read.

    def _define(self, missing: NameError) -> None:
        """Runs the one statement under `if TYPE_CHECKING` that gives the name."""
        file = self._names.get("__file__", "")
        statement = next((s for s in _for_checkers(file) if missing.name in _bound_by(s)), None)
        if statement is None or missing.name in self._names:
            raise missing
        code = compile(ast.Module([statement], []), file, "exec")
        while missing.name not in self._names:
            try:
                exec(code, self._names)
            except NameError as error:
                self._define(error)
            except (Exception, SystemExit) as error:
                raise Unimportable(f"`{missing.name}` cannot be imported: {error}") from None
            else:
                self._names.setdefault(missing.name, Any)


def _for_checkers(file: str) -> list[ast.stmt]:
    with suppress(OSError, SyntaxError, ValueError):
        return [
            statement
            for node in ast.walk(ast.parse(Path(file).read_bytes()))
            if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
            for statement in node.body
        ]
    return []


def _bound_by(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
