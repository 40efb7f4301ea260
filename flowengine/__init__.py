"""LLM agents that live in version control.

The public API is `load`, `run`, `arun`, `resume`, `aresume` and `OutcomeUnknown`. Every submodule
is private.
"""

from flowengine.errors import OutcomeUnknown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowengine.api import aresume, arun, load, resume, run

__all__ = ["OutcomeUnknown", "aresume", "arun", "load", "resume", "run"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `flow --help` does not load the engine.
    if name not in __all__:
        raise AttributeError(f"module 'flowengine' has no attribute {name!r}")
    from flowengine import api

    return getattr(api, name)
