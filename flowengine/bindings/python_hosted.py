"""Imports tool files inside somebody else's program, and leaves its `sys.path` alone.

What the program can import itself is imported as it would, so both share one module. Anything else
gets a private name, which no `import` of the program can meet.
"""

import builtins
import importlib
import importlib.util
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

from flowengine.bindings.python_packages import ToolBuiltins, top_package
from flowengine.values import digest

Folders = tuple[Path, ...]
_importing = threading.RLock()
_edited: dict[str, int] = {}


def _spec_of(name: str) -> machinery.ModuleSpec | None:
    with suppress(ValueError, ImportError):  # A module that was made by hand has no spec.
        return importlib.util.find_spec(name)
    return None


def _is_the_programs(top: Path) -> bool:
    """Whether the program's own `import` gives this file or package."""
    spec = _spec_of(top.stem) if top.stem.isidentifier() else None
    found = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and Path(place).resolve() == top for place in found)


class _Loader(machinery.SourceFileLoader):
    def __init__(self, folders: Folders, name: str, path: str) -> None:
        super().__init__(name, path)
        self._folders = folders

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = ToolBuiltins(partial(_import, self._folders))
        _edited[self.name] = Path(self.path).stat().st_mtime_ns
        # From source: cached bytecode misses an edit that keeps the size within one second.
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))


def _load(name: str, folder: Path, folders: Folders) -> ModuleType:
    """The module of this dotted name, whose last part is in `folder`."""
    if name in sys.modules:
        return sys.modules[name]
    finder = machinery.FileFinder(
        str(folder),
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (partial(_Loader, folders), machinery.SOURCE_SUFFIXES),  # type: ignore[arg-type]
    )
    parent, _, own = name.rpartition(".")
    if (spec := finder.find_spec(name)) is None:
        raise ModuleNotFoundError(f"No module named {own!r}", name=own)
    module = _execute(spec)
    setattr(sys.modules[parent], own, module)
    return module


def _execute(spec: machinery.ModuleSpec) -> ModuleType:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        if spec.loader:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module


def _root_of(folder: Path) -> str:
    """The name of a private package that stands for the folder."""
    name = f"flow_folder_{digest(bytes(folder))}"
    if name not in sys.modules:
        spec = machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        _execute(spec)
    return name


def _descend(name: str, parts: Sequence[str], folders: Folders) -> ModuleType:
    module = sys.modules[name]
    for part in parts:
        name = f"{name}.{part}"
        if name not in sys.modules and not hasattr(module, "__path__"):
            raise ModuleNotFoundError(f"No module named {part!r}", name=part)
        module = sys.modules.get(name) or _load(name, Path(next(iter(module.__path__))), folders)
    return module


def _holder_of(name: str, folders: Folders) -> Path | None:
    """The first of the folders with this name in it, unless the program has one of that name."""
    holders = (f for f in folders if (f / f"{name}.py").is_file() or (f / name).is_dir())
    holder = next(holders, None)
    return None if holder is None or name in sys.modules or _spec_of(name) else holder


def _import(
    folders: Folders,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> ModuleType:
    """`__import__` in a tool's file: it also finds the files beside that one."""
    parts = name.split(".") if name else []
    if level:
        root = importlib.util.resolve_name("." * level, globals["__package__"]).rstrip(".")
    elif holder := _holder_of(parts[0], folders):
        root = _root_of(holder)
    else:
        return builtins.__import__(name, globals, locals, fromlist, level)
    with _importing:
        module = _descend(root, parts, folders)
        if not fromlist:
            return sys.modules[f"{root}.{parts[0]}"]
        for wanted in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
            if hasattr(module, "__path__") and not hasattr(module, wanted):
                try:
                    _descend(module.__name__, [wanted], folders)
                except ModuleNotFoundError as error:
                    if error.name != wanted:  # Else Python says that it cannot import the name.
                        raise
        return module


def import_file(path: Path) -> ModuleType:
    top = top_package(path) or path
    parts = path.with_suffix("").relative_to(top.parent).parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if _is_the_programs(top):
        return importlib.import_module(".".join(parts))
    folders = tuple(dict.fromkeys((path.parent, top.parent)))
    with _importing:
        root = _root_of(top.parent)
        name = ".".join([root, *parts])
        if _edited.get(name) != path.stat().st_mtime_ns:
            sys.modules.pop(name, None)
        if "." not in path.stem:
            return _descend(root, parts, folders)
        spec = importlib.util.spec_from_loader(name, _Loader(folders, name, str(path)))
        assert spec
        return sys.modules.get(name) or _execute(spec)


def import_module(name: str, folders: Folders) -> ModuleType:
    return _import(folders, name, fromlist=["__name__"])
