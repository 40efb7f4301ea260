"""Finds the package that a tool file is part of."""

import ast
import importlib.util
import sys
from pathlib import Path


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
