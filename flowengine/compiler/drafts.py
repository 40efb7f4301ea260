"""Parses steps, finds the steps that each one reads, and sorts them by dependency."""

from dataclasses import field

from flowengine.compiler.teams import TeamDraft, templates_of
from flowengine.compiler.unit import CompilationUnit
from flowengine.records import record
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse_by_kind
from flowengine.spec.source import Place
from flowengine.spec.steps import STEP_KINDS, AgentStep, StepSpec
from flowengine.templates import Template

_TEMPLATED = ("when", "for_each", "with", "set", "fail", "ask", "choices", "result", "repeat")


@record()
class Draft:
    name: str
    node: YamlNode
    kind: str = ""
    spec: StepSpec | None = None  # None if it is invalid, which has been reported
    agent: TeamDraft | None = None
    inner: dict[str, "Draft"] = field(default_factory=dict)
    reads: dict[str, Template | Place] = field(default_factory=dict)  # by it, or by steps in it


def draft_steps(node: YamlNode, unit: CompilationUnit) -> dict[str, Draft]:
    if not node.entries():
        hint = "add a step, such as `first: {prompt: …}`"
        unit.problems.error(node.key, "`steps` is empty", hint)
    return {name: _draft(name, step, unit) for name, step in node.entries()}


def _draft(name: str, node: YamlNode, unit: CompilationUnit) -> Draft:
    unit.check_identifier(name, node, "step")
    parsed = parse_by_kind(STEP_KINDS, node, unit.problems, "step")
    if parsed is None:
        return Draft(name, node)
    kind, spec = parsed
    draft = Draft(name, node, {"prompt": "agent", "steps": "group"}.get(kind, kind), spec)
    templates = [found for key in _TEMPLATED for found in templates_of(node / key)]
    if isinstance(spec, AgentStep):
        if spec.agent is not None:
            unit.named_agent(spec.agent, node / "agent")
        draft.agent = TeamDraft(spec.agent, (spec, node), unit)
        templates += draft.agent.templates
    for template in templates:
        if not template.is_literal:
            from flowengine.compiler.markup import steps_read

            draft.reads |= dict.fromkeys(steps_read(template), template)
    draft.reads |= {other: (node / "needs" / at).place for at, other in enumerate(spec.needs)}
    if draft.kind == "group":
        draft.inner = draft_steps(node / "steps", unit)
        for step in draft.inner.values():
            draft.reads |= step.reads
        draft.reads = {name: at for name, at in draft.reads.items() if name not in draft.inner}
    return draft


def in_order(drafts: dict[str, Draft], problems: Diagnostics) -> list[Draft]:
    """Each step after the siblings that it reads. Cycles are reported, and broken."""
    edges = [(read, name) for name in drafts for read in drafts[name].reads if read in drafts]
    if not edges:  # networkx is slow to import.
        return list(drafts.values())
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from(drafts)
    graph.add_edges_from(edges)
    position = {name: at for at, name in enumerate(drafts)}
    for component in list(networkx.strongly_connected_components(graph)):
        first = min(component, key=position.__getitem__)
        if len(component) > 1 or graph.has_edge(first, first):
            inside = graph.subgraph(component)
            path = [edge[0] for edge in networkx.find_cycle(inside.reverse(), first)]
            _report_cycle([*path, path[0]], drafts[path[0]], problems)
            graph.remove_edges_from(list(inside.edges))
    return [drafts[name] for name in networkx.topological_sort(graph)]


def _report_cycle(path: list[str], first: Draft, problems: Diagnostics) -> None:
    read = first.reads[path[1]]
    if isinstance(read, Template):
        from flowengine.compiler.markup import locate, steps_read, word

        read = locate(read, steps_read(read)[path[1]], word(path[1]))
    hint = "remove one of these references; for a loop, use a group with `repeat` and `previous`"
    problems.error(read, f"steps wait for each other in a cycle: {' -> '.join(path)}", hint)
