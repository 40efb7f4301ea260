"""Reports a missing `cwd`, or a workspace's missing folder, before a model call is paid for."""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from flowengine.compiler.plan import Tool
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Files
from flowengine.templates import RenderError, Template, Variables

if TYPE_CHECKING:
    from flowengine.bindings.workspace import WorkspaceBinding


def _cwd(tool: Tool) -> Template | None:
    return tool.binding.cwd if tool.binding else None


def _could_create(tool: Tool, cwd: Template) -> bool:
    """Whether `tool` might create `cwd`. A tool that runs in that directory cannot."""
    if tool.workspace and not (tool.workspace.write or tool.workspace.shell):
        return False
    if own := _cwd(tool):
        return os.path.normpath(own.source) != os.path.normpath(cwd.source)
    return tool.kind in ("python", "command", "mcp")


def _check_workspace(
    tool: Tool, files: Files, problems: Diagnostics, variables: Variables | None
) -> None:
    binding, known = cast("WorkspaceBinding", tool.binding), variables or {}
    report = problems.error if variables else problems.warn
    path = binding.cwd.text(known)
    folder = binding.locate(path, binding.cwd, known, files.directory)
    if not os.path.isdir(folder):
        hint = files.hint_for_missing(str(folder)) or "create it, or correct the path"
        report(binding.cwd.place, f"there is no directory `{path}` for the workspace", hint)
    if (
        variables
        and tool.id == tool.name
        and binding.spec.shell
        and binding.spec.sandbox == "bubblewrap"
    ):
        for template, mount in binding.locate_mounts(variables, files.directory):
            if not os.path.exists(mount):
                hint = files.hint_for_missing(str(mount)) or "create it, or correct the path"
                report(template.place, f"there is no `{files.name_of(mount)}` to mount", hint)


def check_directories(
    tools: Collection[Tool], files: Files, problems: Diagnostics, variables: Variables | None = None
) -> None:
    """With no `variables`, no run is starting, and the machine that runs it may be another."""
    for tool in tools:
        if (cwd := _cwd(tool)) is None:
            continue
        may_be_created = any(_could_create(other, cwd) for other in tools)
        if tool.kind == "workspace":  # It checks again on a resume.
            cast("WorkspaceBinding", tool.binding).must_exist = not may_be_created
        if not (cwd.is_literal or (variables and tool.id == tool.name)):
            continue
        if variables and may_be_created:
            continue
        with suppress(RenderError):  # It reads an argument or a secret.
            if tool.kind == "workspace":
                _check_workspace(tool, files, problems, variables)
                continue
            path = cwd.text(variables or {})
            name = files.beside(tool.file, path)
            if not os.path.isdir(files.path(name)):
                hint = "create it, or correct the path, which is relative to the workflow file"
                report = problems.error if variables else problems.warn
                message = f"there is no directory `{path}` to run the tool in"
                report(cwd.place, message, files.hint_for_missing(name) or hint)
