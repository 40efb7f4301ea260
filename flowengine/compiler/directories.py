"""Reports a missing `cwd` before a model call is paid for."""

import os
from collections.abc import Collection
from contextlib import suppress

from flowengine.compiler.plan import Tool
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Files
from flowengine.templates import RenderError, Template, Variables


def _cwd(tool: Tool) -> Template | None:
    return tool.binding.cwd if tool.binding else None


def _could_create(tool: Tool, cwd: Template) -> bool:
    """Whether `tool` might create `cwd`. A tool that runs in that directory cannot."""
    if own := _cwd(tool):
        return os.path.normpath(own.source) != os.path.normpath(cwd.source)
    return tool.kind in ("python", "command", "mcp")


def check_directories(
    tools: Collection[Tool], files: Files, problems: Diagnostics, variables: Variables | None = None
) -> None:
    """With no `variables`, no run is starting, and the machine that runs it may be another."""
    for tool in tools:
        cwd = _cwd(tool)
        if cwd is None or not (cwd.is_literal or (variables and tool.id == tool.name)):
            continue
        if variables and any(_could_create(other, cwd) for other in tools):
            continue
        with suppress(RenderError):  # It reads an argument or a secret.
            path = cwd.text(variables or {})
            name = files.beside(tool.id.rpartition("#")[0] or next(iter(files.sources)), path)
            if not os.path.isdir(files.path(name)):
                hint = "create it, or correct the path, which is relative to the workflow file"
                report = problems.error if variables else problems.warn
                message = f"there is no directory `{path}` to run the tool in"
                report(cwd.place, message, files.hint_for_missing(name) or hint)
