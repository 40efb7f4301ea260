"""Evaluates a function's annotations, also those whose types only a type checker imports."""

import ast
import inspect
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints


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
