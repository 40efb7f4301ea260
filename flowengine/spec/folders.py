"""Finds the YAML files of a project, and tells its workflows from the rest."""

import os
import re
from pathlib import Path

from flowengine.spec.parse import keys_of
from flowengine.spec.source import MAX_FILE_BYTES, Unreadable, read_text
from flowengine.spec.workflow import WorkflowSpec
from flowengine.text import nearest

_DEPENDENCIES = ("node_modules", "site-packages", "__pycache__")
_IN_ANY_FORMAT = {"name", "description", "version"}
_TELLING = {"steps", "agents", "system", "tools", "model", "providers"}
_FIRST_LINE = re.compile(r"(?m)^(?:--- +)?( *)(?!---)([^\s#%])")
_KEY = r"""["']?([\w$.-]+)["']?[ \t]*:"""
_FLOW_TOKEN = re.compile(rf"""{_KEY}|"(?:\\.|[^"\\])*"|'[^']*'|[\w$.-]+|[\[\]{{}}]""")
_LIST_OF_STEPS = re.compile(r"(?m)^steps:(\s|#.*\n)*[-\[]")


def _is_searched(folder: str, name: str) -> bool:
    is_virtual_environment = os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
    return not (name.startswith(".") or name in _DEPENDENCIES or is_virtual_environment)


def yaml_files(top: str) -> list[str]:
    """At any depth, but not in hidden folders or those of dependencies."""
    found = []
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if _is_searched(folder, name)]
        paths = (os.path.join(folder, name) for name in names)
        found += [path for path in paths if path.lower().endswith((".yaml", ".yml"))]
    return sorted(found)


def _top_keys(text: str) -> set[str]:
    """Not parsed, since a workflow may have a syntax error, and another file may be huge."""
    first = _FIRST_LINE.search(text)
    if first is None:
        return set()
    if first[2] != "{":
        return set(re.findall(f"(?m)^ {{0,{len(first[1])}}}{_KEY}", text))
    keys, depth = set(), 0
    for token in _FLOW_TOKEN.finditer(text, first.start()):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if token[1] and depth == 1:
            keys.add(token[1])
    return keys


def may_be_workflow(path: str) -> bool:
    """False for what is plainly something else, such as an OpenAPI document or a compose file."""
    is_hidden = os.path.basename(path).startswith(".")
    if is_hidden or not os.path.isfile(path) or os.path.getsize(path) > MAX_FILE_BYTES:
        return False
    try:
        text = read_text(Path(path))
    except Unreadable:
        return True
    ours = keys_of(WorkflowSpec)
    written = (key for key in _top_keys(text) if not key.startswith("x-"))
    keys = {nearest(key, ours, cutoff=0.8) or key for key in written}
    known, unknown = keys & ours.keys(), keys - ours.keys()
    if "prompt" in keys or ("steps" in keys and not _LIST_OF_STEPS.search(text)):
        return True
    if unknown:
        return bool(known & _TELLING) and len(known) > len(unknown)
    return bool(known - _IN_ANY_FORMAT)
