"""What a tool is bound to. A call made under another binding is another call."""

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


def call_digest(name: str, arguments: Json, identity: bytes, inputs: Json) -> str:
    """Of the workflow's `inputs`, those count that the binding reads."""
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
    kind: str, written: Json, respell: Callable[[str, str], str] | None = None
) -> bytes:
    """`respell` takes each text of the binding, with the key under which it stands."""

    def spelled(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: spelled(inner, child) for inner, child in value.items()}
        if isinstance(value, list):
            return [spelled(key, child) for child in value]
        if isinstance(value, str) and key in ("python", "workflow", "command", "spec", "cwd"):
            return (respell(key, value) if respell else value).removeprefix("./")
        return value

    return encode({key: spelled(key, written.get(key)) for key in (kind, "stdin", "env", "cwd")})


def identity_before_move(tool: Tool, plan: Plan, then: Path) -> bytes:
    """The identity with its paths as they would be written if the root file were in `then`."""
    root = plan.files.path(plan.root.file).parent
    folder = plan.files.path(tool.id.rpartition("#")[0] or plan.root.file).parent

    def respell(key: str, text: str) -> str:
        path, colon, function = text.rpartition(":") if key == "python" else (text, "", "")
        exists = os.path.isdir if key == "cwd" else os.path.isfile
        if not os.path.isabs(path) and exists(folder / path):
            with suppress(ValueError):  # No path leads to another drive.
                before = then / os.path.relpath(folder, root)
                path = Path(os.path.relpath(folder / path, before)).as_posix()
        return path + colon + function

    return identity_of(tool.kind, redacted_value(tool.node.value, tool.node.path), respell)
