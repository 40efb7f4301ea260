"""What every import of a tool file needs: its package, and its builtins."""

import ast
import builtins
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any


class ToolBuiltins(dict[str, Any]):
    """A tool module's builtins: the host's as they are at the time, but for `__import__`."""

    __missing__ = vars(builtins).__getitem__

    def __init__(self, importer: Callable[..., ModuleType]) -> None:
        # To pickle an iterator or a method, CPython reads these without asking `__missing__`.
        super().__init__(__import__=importer, iter=iter, reversed=reversed, getattr=getattr)


def top_package(path: Path) -> Path | None:
    """The folder of the outermost package. None for a file that stands alone."""
    top = path.parent if _has_init(path.parent) else None
    for folder in _imported_folders(path):  # A package needs no `__init__.py`.
        if top is None or folder in top.parents:
            top = folder
    while top and top.parent != top and _has_init(top.parent):
        top = top.parent
    return top


def _has_init(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _imported_folders(path: Path) -> list[Path]:
    """The folders above the file that its own imports treat as packages."""
    folders: list[Path] = []
    names: set[str] = set()
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.ImportFrom) and node.level:
            folders += path.parents[node.level - 1 : node.level]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Import):
            names.update(alias.name.partition(".")[0] for alias in node.names)
    for name in names:
        folder = next((folder for folder in path.parents if folder.name == name), None)
        if folder and not _is_elsewhere(folder):
            folders.append(folder)
    return folders


def _is_elsewhere(folder: Path) -> bool:
    """Whether the folder's name imports something else, as in a project that is named `json`."""
    if folder.name in sys.modules:
        locations = getattr(sys.modules[folder.name], "__path__", ())
    elif spec := importlib.util.find_spec(folder.name):
        locations = spec.submodule_search_locations or ()
    else:
        return False
    return folder not in (Path(location).resolve() for location in locations)
