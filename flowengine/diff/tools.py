"""A binding as a part: its keys with their paths resolved, and its operations and files."""

import ast
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from flowengine.compiler.plan import Tool
from flowengine.diff import code, rules
from flowengine.diff.keys import key_of, keys_of
from flowengine.diff.parts import Key, Part
from flowengine.diff.schemas import in_order
from flowengine.diff.versions import TreeFiles
from flowengine.schemas import without_pinned
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.local_tools import SkillsTool
from flowengine.spec.network_tools import OpenApiTool
from flowengine.spec.source import Unreadable
from flowengine.spec.tools import PythonTool, ToolSpec

_PATHS = ("cwd", "mcp.cwd", "skills", "workspace.path", "workspace.mounts")
_COMMANDS = ("command", "mcp.command", "workspace.sandbox")
_WORD = re.compile(r"""[^\s"'=;|&<>()]+""")


def tool_part(tool: Tool, files: TreeFiles) -> Part:
    spec, node = tool.spec, tool.node
    keys = keys_of(spec, node, without=["approval"])
    part = Part("tool", f"the tool `{tool.name}`", node.key, keys, grants=True)

    def put(name: str, value: Any) -> None:
        keys[name] = keys[name]._replace(value=value)

    when = spec.approval.when if spec.approval else False
    approval = "required" if when is True else when or None
    keys["approval"] = key_of(ToolSpec, "approval", approval, node / "approval")
    if tool.kind == "agent" and "timeout" not in spec.model_fields_set:
        put("timeout", None)
    if "input_schema" in keys and tool.definitions:
        put("input_schema", in_order(tool.definitions[0].checked_schema))
    if "only" in keys:
        inside = getattr(spec, tool.kind).only
        where = node / "only" if inside is None else node / tool.kind / "only"
        keys["only"] = key_of(type(spec), "only", inside or keys["only"].value, where)
    for name in keys.keys() & _PATHS:
        put(name, _resolved(keys[name].value, tool, files))
    folder = files.path(tool.file).parent
    behind = list(_python_files(tool, files))
    if isinstance(spec, PythonTool) and (target := spec.python.rpartition(":"))[0].endswith(".py"):
        put("python", f"{files.beside(tool.file, target[0])}:{target[2]}")
    for name in _COMMANDS:
        if isinstance(words := part.value(name), list):
            cwd = part.value("cwd") or part.value("mcp.cwd") or "."
            behind += _scripts(words, [folder, files.path(cwd), files.tree.top], files)
            put(name, [_if_a_file(word, tool, files) for word in words])
    inner = list(code.code_parts(files, behind, folder))
    if isinstance(spec, SkillsTool):
        skills = files.path(files.beside(tool.file, os.path.expanduser(spec.skills)))
        inner += code.folder_parts(files, skills)
    for found in (*inner, *_operations(tool)):
        part.add(found, found.label)
    return part


def _resolved(path: Any, tool: Tool, files: TreeFiles) -> Any:
    if isinstance(path, frozenset):
        return frozenset(_resolved(one, tool, files) for one in path)
    return path if not path or path.startswith(("{", "~")) else files.beside(tool.file, path)


def _if_a_file(word: str, tool: Tool, files: TreeFiles) -> str:
    name = files.beside(tool.file, word)
    return name if re.search(r"[./\\]", word) and files.tree.is_file(files.path(name)) else word


def _scripts(words: list[str], folders: list[Path], files: TreeFiles) -> Iterator[Path]:
    """Each file of the repository that a command line names, since any may be its code."""
    pieces = [piece for word in words for piece in (word, *_WORD.findall(word))]
    for piece in dict.fromkeys(pieces):
        paths = (Path(os.path.normpath(folder / piece)) for folder in folders)
        inside = (path for path in paths if path.is_relative_to(files.tree.top))
        yield from filter(files.tree.is_file, inside)
    for option, module in pairwise(words):
        if option == "-m":
            yield from code.module_files(files, f"{module}.__main__", folders)


def _python_files(tool: Tool, files: TreeFiles) -> Iterator[Path]:
    if isinstance(tool.spec, PythonTool):
        target = tool.spec.python.rpartition(":")[0]
        if target.endswith(".py"):
            yield files.path(files.beside(tool.file, target))
        else:
            roots = code.search_path(files, files.path(tool.file).parent)
            yield from code.module_files(files, target, roots)


def _operations(tool: Tool) -> Iterator[Part]:
    if not isinstance(tool.spec, OpenApiTool):
        return
    place = (tool.node / "openapi" / "spec").key
    usual = None if tool.spec.openapi.base_url else getattr(tool.binding, "document_server", None)
    for definition in tool.definitions or ():
        details, schema = definition.details, without_pinned(definition.checked_schema, tool.pinned)
        # A pin holds only where the document has an argument of its name.
        pinned = frozenset(tool.pinned.keys() & definition.input_schema.get("properties", {}))
        keys = {
            "its request": Key(f"{details['method']} {details['path']}", place, rules.always),
            "its server": Key(details.get("server") or usual, place, rules.always),
            "its schema": Key(in_order(schema), place, rules.looser),
            "its list of pins": Key(pinned, place, rules.shrinks),
            "its description": Key(definition.description, place, rules.never, (place,)),
        }
        yield Part("operation", f"the operation `{definition.name}`", place, keys, grants=True)


def check_function(tool: Tool, files: TreeFiles, problems: Diagnostics) -> None:
    """What can be known of a Python tool without importing it."""
    if not isinstance(tool.spec, PythonTool):
        return
    place, (target, _, function) = (tool.node / "python").place, tool.spec.python.rpartition(":")
    if not (target and function):
        problems.error(place, "this names no function", "write `FILE.py:FUNCTION`")
    elif target.endswith(".py"):
        name = files.beside(tool.file, target)
        try:
            dumped = ast.dump(code.syntax(files.tree.read(files.path(name))))
        except Unreadable as cause:
            problems.error(place, f"cannot read `{name}`: {cause}", files.hint_for_missing(name))
        except SyntaxError as error:
            problems.error(place, f"`{name}` is not Python, at line {error.lineno}: {error.msg}")
        else:
            ways = (function.partition(".")[0], "*", "__getattr__", "globals")
            if not any(repr(way) in dumped for way in ways):
                problems.error(place, f"`{target}` has no `{function}`", "correct the name")
