"""The files behind a tool, found and compared without running them."""

import ast
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from flowengine.diff import rules
from flowengine.diff.parts import Key, Part
from flowengine.diff.versions import TreeFiles
from flowengine.spec.source import Place, Source, Unreadable
from flowengine.values import digest

_MAX_DEPTH = 8
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def syntax(data: bytes) -> ast.Module:
    """Raises SyntaxError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(data)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from None


class _Module(NamedTuple):
    """Digests, but for `imports`."""

    code: str
    docstrings: str
    interface: str  # all but the bodies of its functions
    imports: list[tuple[int, str]]  # each with its number of leading dots


@lru_cache(maxsize=1024)
def _analysed(data: bytes) -> _Module | None:
    try:
        module = syntax(data)
    except SyntaxError:
        return None
    docstrings, imports = [], []
    for node in ast.walk(module):
        if isinstance(node, _DOCUMENTED) and (text := ast.get_docstring(node)) is not None:
            docstrings.append(text)
            if b"__doc__" not in data:
                del node.body[0]
        elif isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)
            imports += [(node.level, name) for name in names]
        elif isinstance(node, ast.Call) and "import" in ast.dump(node.func):
            given = (arg.value for arg in node.args[:1] if isinstance(arg, ast.Constant))
            imports += [(0, name) for name in given if isinstance(name, str)]
    code, told = digest(ast.dump(module).encode()), ascii(docstrings).encode()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = []
    return _Module(code, digest(told), digest(ast.dump(module).encode(), told), imports)


def module_files(files: TreeFiles, dotted: str, roots: Iterable[Path]) -> Iterator[Path]:
    """Those that importing this name could run, from any of these folders."""
    for folder in dict.fromkeys(roots):
        for name in filter(str.isidentifier, dotted.split(".")):
            folder /= name
            candidates = (folder / "__init__.py", folder.with_name(f"{name}.py"))
            yield from filter(files.tree.is_file, candidates)


def search_path(files: TreeFiles, folder: Path) -> list[Path]:
    top = files.tree.top
    above = [parent for parent in folder.parents if parent.is_relative_to(top)]
    return [folder, *above, files.directory, top / "src"]


def file_part(files: TreeFiles, path: Path, is_code: bool) -> Part | None:
    try:
        data = files.tree.read(path).replace(b"\r\n", b"\n")
    except Unreadable:
        return None
    name = files.name_from_here(path)
    source = Source(name, data.decode(errors="replace"))
    whole = Place(source, 0, len(source.text))
    part = Part("file", f"the file `{name}`", whole, grants=is_code, restricts=is_code)
    if is_code and path.suffix == ".py" and (found := _analysed(data)):
        part.keys["its code"] = Key(found.code, whole, rules.always, (whole,))
        part.keys["a docstring"] = Key(found.docstrings, whole, rules.never, (whole,))
        part.interface, part.restricts = found.interface, False  # Its importer has changed too.
    else:
        rule = rules.always if is_code else rules.never
        part.keys["its content"] = Key(digest(data), whole, rule, (whole,))
        part.interface = digest(data)
    return part


def code_parts(files: TreeFiles, entries: Iterable[Path], folder: Path) -> Iterator[Part]:
    """These files, and the repository's Python files that they import, at any depth."""
    due = list(dict.fromkeys(Path(os.path.normpath(path)) for path in entries))
    for path in due:
        if part := file_part(files, path, is_code=True):
            yield part
        if not (part and path.suffix == ".py"):
            continue
        above = (p / "__init__.py" for p in path.parents if p.is_relative_to(files.tree.top))
        found = list(filter(files.tree.is_file, above))
        with suppress(Unreadable):
            module = _analysed(files.tree.read(path))
            for dots, name in module.imports if module else ():
                roots = path.parents[dots - 1 : dots] or [*search_path(files, path.parent), folder]
                found += module_files(files, name, roots)
        due += [other for other in dict.fromkeys(found) if other not in due]


def folder_parts(files: TreeFiles, folder: Path, depth: int = 0) -> Iterator[Part]:
    """The files of a folder of skills, which a model reads and nothing runs."""
    for name in files.tree.names_in(folder) if depth < _MAX_DEPTH else ():
        if name.startswith(".") or name in ("node_modules", "__pycache__"):
            continue
        if not files.tree.is_file(folder / name):
            yield from folder_parts(files, folder / name, depth + 1)
        elif part := file_part(files, folder / name, is_code=False):
            yield part
