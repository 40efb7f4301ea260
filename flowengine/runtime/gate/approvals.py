"""The approvals that a workflow file has gained since a run recorded it."""

from typing import Any

from flowengine.compiler.identity import identity_of
from flowengine.compiler.plan import Condition, Plan, Tool
from flowengine.spec.diagnostics import Diagnostics, Faulty
from flowengine.spec.document import read_document
from flowengine.spec.nodes import Spot
from flowengine.spec.source import Source, read_text
from flowengine.templates import Template


def added_approvals(plan: Plan) -> dict[Tool, list[Condition]]:
    """For a plan that was compiled from recorded text. Nothing of today's files is imported."""
    edited = plan.files.edited_since_recorded()
    added: dict[Tool, list[Condition]] = {}
    for workflow in plan.workflows:
        if workflow.file not in edited:
            continue
        recorded = _tools_in(plan.files.sources[workflow.file]) or {}
        today = _tools_in(Source(workflow.file, read_text(plan.files.path(workflow.file))))
        for tool in workflow.tools.values():
            if today is None:  # Nobody can tell what a broken file asks for.
                added[tool] = [not tool.spec.idempotent]
                continue
            before = _written_approval(recorded.get(tool.name))
            added[tool] = [
                _condition(spot / "approval")
                for name, spot in today.items()
                if _written_approval(spot) not in (None, before)
                and (name == tool.name or (name not in recorded and _binds(spot, tool)))
            ]
    return added


def _tools_in(source: Source) -> dict[str, Spot] | None:
    try:
        node = read_document(source, Diagnostics())
    except Faulty:
        return None
    return dict((Spot.root(node) / "tools").entries()) if node else None


def _written_approval(spot: Spot | None) -> Any:
    return (spot / "approval").value if spot else None


def _binds(spot: Spot, tool: Tool) -> bool:
    return identity_of(tool.kind, spot.value) == identity_of(tool.kind, tool.spot.value)


def _condition(approval: Spot) -> Condition:
    when = approval / "when"
    if isinstance(when.value, str):
        return Template(when.value, when.place)
    return when.value is not False
