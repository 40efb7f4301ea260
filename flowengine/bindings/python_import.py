"""Finding the function that `FILE.py:FUNCTION` or `MODULE:FUNCTION` names."""

import builtins
import importlib
import importlib.util
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from flowengine import host
from flowengine.bindings.python_packages import ToolBuiltins, top_package
from flowengine.spec.source import Files
from flowengine.text import suggest
from flowengine.values import digest

_loaded: dict[Path, tuple[int, ModuleType]] = {}
_shared_names: set[Path] = set()  # files whose name another folder of tools has too
_package_folders: set[Path] = set()  # those that hold the package of a tool file
_importing = threading.RLock()


class Unusable(Exception):
    """Its arguments are the message and the hint."""


class _ToolLoader(machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # A function keeps the builtins that it was defined with, so this cannot wait for a clash.
        vars(module)["__builtins__"] = ToolBuiltins(_import_beside)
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
    tool_folders = {path.parent for path in _loaded} | _package_folders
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
    packages = (folder / top / "__init__.py" for folder in Path(importer or "").parents)
    package = next((found for found in packages if found in _shared_names), None)
    if package and _origin(top) != package:
        raise ImportError(
            f"another folder of tools has a package `{top}` too; rename one of them, "
            "or import it at the top of the file"
        )
    return builtins.__import__(name, globals, locals, fromlist, level)


def _package_name(top: Path) -> str:
    """The name that imports this folder: its own, unless that gives something else."""
    _search_first(top.parent)
    _package_folders.add(top.parent)
    with suppress(ValueError):
        spec = importlib.util.find_spec(top.name) if top.name.isidentifier() else None
        folders = spec.submodule_search_locations if spec else None
        if top in (Path(folder).resolve() for folder in folders or ()):
            return top.name
    name = f"flow_package_{digest(bytes(top))}"
    if name not in sys.modules:
        spec = machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(top)]
        if (init := top / "__init__.py").is_file():
            _execute(name, init)
        else:
            sys.modules[name] = importlib.util.module_from_spec(spec)
    return name


def _name_in_package(path: Path, top: Path) -> str:
    """The module's dotted name. The packages above it are imported."""
    package = ".".join([_package_name(top), *path.parent.relative_to(top).parts])
    importlib.import_module(package)
    return package if path.stem == "__init__" else f"{package}.{path.stem}"


def _import_file(path: Path) -> ModuleType:
    changed = path.stat().st_mtime_ns
    if path in _loaded and _loaded[path][0] == changed:
        return _loaded[path][1]
    _search_first(path.parent)
    name = path.stem
    is_known_as_neighbour = name in sys.modules and _origin(name) == path
    if not is_known_as_neighbour and (top := top_package(path)):
        name = _name_in_package(path, top)
    elif name == "__main__" or _origin(name) != path:
        name = f"flow_tool_{digest(bytes(path))}"
    if name in sys.modules and _loaded.setdefault(path, (changed, sys.modules[name]))[0] == changed:
        return sys.modules[name]  # A neighbour imported it: share its state.
    module = _execute(name, path)
    package, _, own = name.rpartition(".")
    if package:
        vars(sys.modules[package]).setdefault(own, module)
        if _origin(own) == path:  # A neighbour may also import it by its bare name.
            sys.modules.setdefault(own, module)
    return module


def _execute(name: str, path: Path) -> ModuleType:
    changed = path.stat().st_mtime_ns
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = ToolBuiltins(_import_beside)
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
    frames = [f for f in stack if not re.search("importlib|bindings.python_", f.filename)]
    where = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    hint = "see the whole error by importing that file in Python"
    if isinstance(error, ModuleNotFoundError):
        hint = f"install `{error.name}` into the environment that `flow` runs in"
    from flowengine.bindings.python_errors import error_text

    return Unusable(f"importing `{target}` failed{where}: {error_text(error)}", hint)


def _module(target: str, path: Path, workflow: Path, directory: Path) -> ModuleType:
    folders = directory, workflow.resolve().parent
    if not host.owns_process:
        from flowengine.bindings import python_hosted

        if target.endswith(".py"):
            return python_hosted.import_file(path.resolve())
        return python_hosted.import_module(target, folders)
    if target.endswith(".py"):
        return _import_file(path.resolve())
    for folder in reversed(folders):
        _search_first(folder)
    return importlib.import_module(target)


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
        found: Any = _module(target, files.path(path), files.path(file), files.directory)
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
