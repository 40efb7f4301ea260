"""A missing `cwd`, found before a model call is paid for."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.bindings.base import IDEMPOTENCY_KEY, Site
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.templates import RenderError, Scope, Template
from flowengine.templates.pieces import reads

_HINT = "create it, or correct the path, which is relative to the workflow file"


class RequiredDirectory(NamedTuple):
    """One that no part of the run could create, and so must be there at its start."""

    cwd: Template
    folder: Path  # of the workflow file

    def check(self, scope: Scope) -> None:
        path = self.cwd.text(scope)
        if not os.path.isdir(self.folder / path):
            shown = self.cwd.source if reads(self.cwd, "secrets") else path
            raise RenderError(self.cwd.place, f"{_missing(shown)}; {_HINT}")


def _missing(path: str) -> str:
    return f"there is no directory `{path}` to run the tool in"


def _could_create(tool: Any, cwd: str) -> bool:
    """A program that needs the same directory cannot."""
    if not isinstance(tool, dict):
        return False
    program = tool["mcp"] if isinstance(tool.get("mcp"), dict) else tool
    if "command" in program:
        return os.path.normpath(str(program.get("cwd", "."))) != os.path.normpath(cwd)
    return "python" in tool or "workflow" in tool


def _runs_a_workflow(steps: Any) -> bool:
    for step in steps.values() if isinstance(steps, dict) else ():
        if isinstance(step, dict) and ("workflow" in step or _runs_a_workflow(step.get("steps"))):
            return True
    return False


def _may_be_created(cwd: Template, site: Site) -> bool:
    root = next(iter(site.files.sources.values()))
    if root.name != site.file:  # by the workflow that uses this one
        return True
    # A site shows one binding only, so the file is read again.
    node = read_document(root, Diagnostics())
    document = node.value if node and isinstance(node.value, dict) else {}
    tools = document.get("tools")
    for name, tool in tools.items() if isinstance(tools, dict) else ():
        if name != site.name and _could_create(tool, cwd.source):
            return True
    return _runs_a_workflow(document.get("steps"))


def checked_cwd(cwd: Template | None, site: Site) -> RequiredDirectory | None:
    """Report a literal one that is missing, and give one that only a run's start can check."""
    if cwd is None or reads(cwd, "args") or reads(cwd, IDEMPOTENCY_KEY):
        return None
    folder = site.files.path(site.file).parent
    if not cwd.is_literal:
        return None if _may_be_created(cwd, site) else RequiredDirectory(cwd, folder)
    if not os.path.isdir(folder / cwd.source):
        hint = site.files.mend_for_missing(site.files.beside(site.file, cwd.source))
        if _may_be_created(cwd, site):
            hint = hint or f"unless an earlier step creates it, {_HINT}"
            site.faults.warn(cwd.place, _missing(cwd.source), hint)
        else:
            site.faults.error(cwd.place, _missing(cwd.source), hint or _HINT)
    return None
