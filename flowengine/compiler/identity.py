"""A tool's identity: what it is bound to. Changing it changes the digests of its calls."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from flowengine.compiler.plan import Plan, Tool
from flowengine.spec.credentials import redacted_value
from flowengine.values import Json, decode, digest, encode, texts_in

_PATH_KEYS = ("python", "workflow", "command", "spec", "cwd", "skills")


def call_digest(name: str, arguments: Json, identity: bytes, inputs: Json) -> str:
    """Covers only those of the workflow's `inputs` that the binding reads."""
    names = _inputs_read(identity)
    read = {key: value for key, value in inputs.items() if names is None or key in names}
    request = [name, arguments, read] if read else [name, arguments]
    return digest(json.dumps(request, sort_keys=True).encode(), identity)


@lru_cache(maxsize=1024)
def _inputs_read(identity: bytes) -> set[str] | None:
    names: set[str] = set()
    for text in texts_in(identity and decode(identity)):
        if "inputs" in text:
            from flowengine.compiler.markup import inputs_read

            if (found := inputs_read(text)) is None:
                return None
            names |= found
    return names


def identity_of(
    kind: str, written: Json, rewrite: Callable[[str, str], str] | None = None
) -> bytes:
    """`rewrite` maps the key and text of each path in the binding to a new text."""

    def normalized(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: normalized(inner, child) for inner, child in value.items()}
        if isinstance(value, list):
            return [normalized(key, child) for child in value]
        if isinstance(value, str) and key in _PATH_KEYS:
            return (rewrite(key, value) if rewrite else value).removeprefix("./")
        return value

    return encode({key: normalized(key, written.get(key)) for key in (kind, "stdin", "env", "cwd")})


def identity_before_move(tool: Tool, plan: Plan, old_folder: Path) -> bytes:
    """The identity, with paths written as if the root file were in `old_folder`."""
    root = plan.files.path(plan.root.file).parent
    folder = plan.files.path(tool.file).parent
    # A binding that has moved from a workflow into a library is still the same.
    user = plan.files.path(tool.id.rpartition("#")[0] or plan.root.file).parent

    def rewrite(key: str, text: str) -> str:
        path, colon, function = text.rpartition(":") if key == "python" else (text, "", "")
        exists = os.path.isdir if key in ("cwd", "skills") else os.path.isfile
        if not os.path.isabs(path) and exists(folder / path):
            with suppress(ValueError):  # There is no relative path to another drive.
                before = old_folder / os.path.relpath(user, root)
                path = Path(os.path.relpath(folder / path, before)).as_posix()
        return path + colon + function

    return identity_of(tool.kind, redacted_value(tool.node.value, tool.node.path), rewrite)
