"""Tools: one file a kind of binding, named as its key in `spec.tools.TOOL_KINDS`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from flowengine.bindings.base import BindContext, Binding


def bind(kind: str, spec: Any, context: BindContext) -> Binding | None:
    """The checked binding, or None after reporting why there is none."""
    binder: Callable[[Any, BindContext], Binding | None] = import_module(f"{__name__}.{kind}").bind
    return binder(spec, context)
