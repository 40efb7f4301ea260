"""The approvals that a workflow file has gained since a run recorded it."""

from typing import Any

from flowengine.compiler.identity import identity_of
from flowengine.compiler.imports import Importer
from flowengine.compiler.plan import Condition, Plan, Tool
from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files, Unreadable
from flowengine.templates import Template


def added_approvals(plan: Plan) -> dict[Tool, list[Condition]]:
    """For a plan that was compiled from recorded text. Nothing of today's files is imported."""
    edited = set(plan.files.edited_since_recorded())
    added: dict[Tool, list[Condition]] = {}
    texts = {name: source.text for name, source in plan.files.sources.items()}
    for workflow in plan.workflows:
        if not edited & {workflow.file, *workflow.imports}:
            continue
        unchanged = {name: text for name, text in texts.items() if name not in edited}
        recorded = _tools_in(Files(plan.files.directory, texts), workflow.file) or {}
        today = _tools_in(Files(plan.files.directory, unchanged), workflow.file)
        for tool in workflow.tools.values():
            if today is None:  # Nobody can tell what a broken file asks for.
                added[tool] = [not tool.spec.idempotent]
                continue
            before = _written_approval(recorded.get(tool.name))
            added[tool] = [
                _condition(node / "approval")
                for name, node in today.items()
                if _written_approval(node) not in (None, before)
                and (name == tool.name or (name not in recorded and _binds(node, tool)))
            ]
    return added


def _tools_in(files: Files, name: str) -> dict[str, YamlNode] | None:
    problems = Diagnostics()
    try:
        if (parsed := read_document(files.read(name), problems)) is None:
            return None
        errors = problems.errors
        if isinstance(parsed.value, dict):
            parsed = Importer(files, problems).merged(parsed, name)[0]
    except (InvalidFile, Unreadable):
        return None
    return dict((YamlNode.root(parsed) / "tools").entries()) if problems.errors == errors else None


def _written_approval(node: YamlNode | None) -> Any:
    return (node / "approval").value if node else None


def _binds(node: YamlNode, tool: Tool) -> bool:
    return identity_of(tool.kind, node.value) == identity_of(tool.kind, tool.node.value)


def _condition(approval: YamlNode) -> Condition:
    when = approval / "when"
    if isinstance(when.value, str):
        return Template(when.value, when.place)
    return when.value is not False
