"""Finding the function that `FILE.py:FUNCTION` or `MODULE:FUNCTION` names."""

import builtins
import importlib
import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from flowengine.spec.source import Files
from flowengine.text import suggest
from flowengine.values import digest

_loaded: dict[Path, tuple[int, ModuleType]] = {}
_shared_names: set[Path] = set()  # files whose name another folder of tools has too
_importing = threading.RLock()


class Unusable(Exception):
    """Its arguments are the message and the hint."""


class _Builtins(dict[str, Any]):
    """A tool module's builtins: the host's as they are at the time, but for `__import__`."""

    __missing__ = vars(builtins).__getitem__


def _tool_builtins() -> _Builtins:
    # To pickle an iterator or a method, CPython reads these without asking `__missing__`.
    return _Builtins(__import__=_import_beside, iter=iter, reversed=reversed, getattr=getattr)


class _ToolLoader(machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # A function keeps the builtins that it was defined with, so this cannot wait for a clash.
        vars(module)["__builtins__"] = _tool_builtins()
        super().exec_module(module)


def _search_first(folder: Path) -> None:
    """Let the folder's files import each other, even if another folder has the same names."""
    sys.path_importer_cache[str(folder)] = machinery.FileFinder(
        str(folder),
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_ToolLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    if str(folder) in sys.path:
        return
    tool_folders = {path.parent for path in _loaded}
    if tool_folders:
        _unload_name_clashes(folder, tool_folders)
    # After the installed packages, so that a tool file named `email.py` hides nothing.
    others = [at for at, entry in enumerate(sys.path) if Path(entry) in tool_folders]
    sys.path.insert(min(others, default=len(sys.path)), str(folder))
    importlib.invalidate_caches()


def _unload_name_clashes(folder: Path, tool_folders: set[Path]) -> None:
    for sibling in folder.glob("*.py"):
        if (other := _origin(sibling.stem)) and other.parent in tool_folders:
            if module := sys.modules.pop(sibling.stem, None):
                _loaded.setdefault(other, (other.stat().st_mtime_ns, module))
            _shared_names.update((other, sibling))
    for package in folder.glob("*/__init__.py"):
        name = package.parent.name
        if (other := _origin(name)) and other.parent.parent in tool_folders:
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]
            _shared_names.update((other, package))


def _origin(name: str) -> Path | None:
    """The file that `import NAME` gives."""
    with suppress(ValueError):  # A module that was made by hand has no spec.
        if name.isidentifier() and (spec := importlib.util.find_spec(name)) and spec.origin:
            return Path(spec.origin)
    return None


def _import_beside(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """An import inside a function runs after every folder is on the path, and must get its own."""
    if not _shared_names:
        return builtins.__import__(name, globals, locals, fromlist, level)
    importer = globals.get("__file__") if isinstance(globals, dict) and not level else None
    if importer and (own := Path(importer).parent / f"{name}.py") in _shared_names:
        with _importing:
            return _import_file(own)
    top = name.partition(".")[0]
    package = importer and Path(importer).parent / top / "__init__.py"
    if package in _shared_names and _origin(top) != package:
        raise ImportError(
            f"another folder of tools has a package `{top}` too; rename one of them, "
            "or import it at the top of the file"
        )
    return builtins.__import__(name, globals, locals, fromlist, level)


def _import_file(path: Path) -> ModuleType:
    changed = path.stat().st_mtime_ns
    if path in _loaded and _loaded[path][0] == changed:
        return _loaded[path][1]
    _search_first(path.parent)
    name = path.stem
    if name == "__main__" or _origin(name) != path:
        name = f"flow_tool_{digest(bytes(path))}"
    elif name in sys.modules and path not in _loaded:  # A neighbour imported it: share its state.
        _loaded[path] = changed, sys.modules[name]
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = _tool_builtins()
    _loaded[path] = changed, module  # already, for a neighbour that imports it back
    try:
        # From source: cached bytecode misses an edit that keeps the size within one second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name], _loaded[path]
        raise
    return module


def _import_failure(target: str, error: BaseException) -> Unusable:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [f for f in stack if f.filename != __file__ and "importlib" not in f.filename]
    where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    hint = "see the whole error by importing that file in Python"
    if isinstance(error, ModuleNotFoundError):
        hint = f"install `{error.name}` into the environment that `flow` runs in"
    return Unusable(f"importing `{target}` failed{where}: {type(error).__name__}: {error}", hint)


def find_function(reference: str, file: str, files: Files) -> Callable[..., Any]:
    target, _, name = reference.rpartition(":")
    if not target or not name:
        hint = "write `FILE.py:FUNCTION` or `MODULE:FUNCTION`"
        raise Unusable(f"`{reference}` names no function", hint)
    path = files.beside(file, target)
    if target.endswith(".py") and not files.path(path).is_file():
        hint = files.hint_for_missing(path) or "a path is relative to the workflow file"
        raise Unusable(f"there is no file `{path}`", hint)
    try:
        if target.endswith(".py"):
            found: Any = _import_file(files.path(path).resolve())
        else:
            _search_first(files.path(file).resolve().parent)
            _search_first(files.directory)
            found = importlib.import_module(target)
    except (Exception, SystemExit) as error:
        raise _import_failure(target, error) from None
    for part in name.split("."):
        if not hasattr(found, part):
            members = inspect.getmembers(found, inspect.isroutine)
            public = [member for member, _ in members if not member.startswith("_")]
            raise Unusable(f"`{target}` has no `{name}`", suggest(part, public, "functions"))
        found = getattr(found, part)
    if not callable(found):
        raise Unusable(f"`{name}` is not a function", "name a function")
    return cast(Callable[..., Any], found)
