"""Whether a worker's copy of a workflow is the submitter's."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from flowengine.bindings.skills import skill_files
from flowengine.compiler.plan import Plan, Tool
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.spec.local_tools import SkillsTool
from flowengine.spec.source import Files, Unreadable, read_text
from flowengine.spec.tools import PythonTool
from flowengine.text import listed
from flowengine.values import digest

_MAX_PLANS = 256


def _digest(text: str) -> str:
    return digest(text.encode(errors="replace"))


def _module_files(module: str, folders: Sequence[Path]) -> Iterator[Path]:
    """What importing it could run in these folders; an installed package is in none."""
    for path in folders:
        for part in filter(None, module.split(".")):
            path /= part
            yield from (f for f in (path / "__init__.py", path.with_suffix(".py")) if f.is_file())


def _imported(text: str, path: Path, folders: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            within = path.parents[node.level - 1 : node.level] if node.level else folders
            for alias in node.names:
                yield from _module_files(f"{node.module or ''}.{alias.name}", within)


def _skill_texts(folder: str, file: str, files: Files) -> dict[str, str]:
    found = {}
    with suppress(OSError):
        for path in skill_files(files.path(files.beside(file, folder))):
            with suppress(Unreadable):
                found[files.name_of(path)] = read_text(path)
    return found


def _python_files(reference: str, file: str, files: Files) -> dict[str, str]:
    """A tool's file, and those of the project that it imports."""
    target = reference.rpartition(":")[0]
    if target.endswith(".py"):
        waiting = [files.path(files.beside(file, target))]
        packages = takewhile(lambda folder: (folder / "__init__.py").is_file(), waiting[0].parents)
        folders = [waiting[0].parent, *[package.parent for package in packages][-1:]]
    else:
        folders = [files.path(file).parent, files.directory]
        waiting = list(_module_files(target, folders))
    found: dict[str, str] = {}
    while waiting:
        path = waiting.pop()
        if (name := files.name_of(path)) not in found:
            with suppress(Unreadable, SyntaxError):
                found[name] = read_text(path)
                waiting += _imported(found[name], path, folders)
    return found


def tool_texts(tool: Tool, files: Files) -> dict[str, str]:
    """The Python files or skills behind a tool, by their names."""
    if isinstance(tool.spec, PythonTool):
        return _python_files(tool.spec.python, tool.file, files)
    if isinstance(tool.spec, SkillsTool):
        return _skill_texts(tool.spec.skills, tool.file, files)
    return {}


@lru_cache(maxsize=_MAX_PLANS)
def fingerprint(plan: Plan) -> dict[str, str]:
    """A digest for each workflow, prompt, Python file and SKILL.md, by its name."""
    texts = {name: source.text for name, source in plan.files.sources.items()}
    for workflow in plan.workflows:
        for tool in workflow.tools.values():
            texts |= tool_texts(tool, plan.files)
    return {name: _digest(text) for name, text in texts.items()}


class Copies:
    """The workflows in a worker's folder."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._imported: dict[str, str] = {}
        self._compiled = lru_cache(maxsize=_MAX_PLANS)(self._compile)

    def plan(
        self, workflow: str, wanted: dict[str, str], model: str | None, overrides: Sequence[str]
    ) -> Plan:
        """Raises Invalid unless the files here are those of the fingerprint `wanted`."""
        texts: dict[str, str] = {}
        for name in wanted:
            with suppress(Unreadable):
                texts[name] = read_text(self._directory / name)
        if missing := [name for name in wanted if name not in texts]:
            raise Invalid(
                f"It cannot read {listed(missing)} in {self._directory}. "
                "Start it in a copy of the folder that the run is submitted from."
            )
        if changed := [name for name, text in texts.items() if _digest(text) != wanted[name]]:
            raise Invalid(
                f"Its copy of {listed(changed)} differs from the submitter's. "
                "Give both the same version."
            )
        code = {name: found for name, found in wanted.items() if name.endswith(".py")}
        if stale := [name for name in code if self._imported.get(name, code[name]) != code[name]]:
            raise Invalid(f"It imported {listed(stale)} before that changed. Restart it.")
        self._imported |= code
        return self._compiled(workflow, tuple(texts.items()), model, tuple(overrides))

    def _compile(
        self,
        workflow: str,
        texts: tuple[tuple[str, str], ...],
        model: str | None,
        overrides: tuple[str, ...],
    ) -> Plan:
        return compile_plan(Files(self._directory, dict(texts)), workflow, model, overrides)
