"""Keeps pydantic's plugins away from the engine's own models."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from flowengine import host

_LOADER = "pydantic.plugin._loader"


@contextmanager
def without_plugins() -> Iterator[None]:
    """To find plugins, pydantic reads the metadata of every installed package, which is slow.

    Models that a tool or a program builds outside this block have theirs as usual.
    """
    if not host.owns_process or _LOADER in sys.modules:
        yield
        return
    loader = sys.modules[_LOADER] = ModuleType(_LOADER)
    vars(loader)["get_plugins"] = tuple
    try:
        yield
    finally:
        del sys.modules[_LOADER]
