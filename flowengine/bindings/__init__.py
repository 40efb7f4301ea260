"""Tool bindings. Each key of `spec.tools.TOOL_KINDS` has a module of the same name."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from flowengine.bindings.base import BindContext, Binding


def bind(kind: str, spec: Any, context: BindContext) -> Binding | None:
    """The checked binding, or None after reporting why there is none."""
    binder: Callable[[Any, BindContext], Binding | None] = import_module(f"{__name__}.{kind}").bind
    return binder(spec, context)
