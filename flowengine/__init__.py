"""LLM agents that live in version control. `__all__` is public, and no submodule is."""

from flowengine.errors import OutcomeUnknown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowengine.api import (
        Context,
        Result,
        Workflow,
        aresume,
        arun,
        load,
        resume,
        run,
        stream,
        stream_resume,
    )

__all__ = [
    "Context",
    "OutcomeUnknown",
    "Result",
    "Workflow",
    "aresume",
    "arun",
    "load",
    "resume",
    "run",
    "stream",
    "stream_resume",
]


def _on_first_use(name: str) -> object:
    # Imported on first use, so that `flow --help` does not load the engine.
    if name not in __all__:
        raise AttributeError(f"module 'flowengine' has no attribute {name!r}")
    from importlib import import_module

    # A tool's file needs `Context` alone.
    return getattr(
        import_module("flowengine.context" if name == "Context" else "flowengine.api"), name
    )


if not TYPE_CHECKING:  # Else a type checker would take any misspelt name for an attribute.
    __getattr__ = _on_first_use
