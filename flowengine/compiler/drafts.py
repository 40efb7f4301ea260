"""Steps as written, with the steps that each reads, and from those their order."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from flowengine.compiler.agents import AgentDraft
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse_by_kind
from flowengine.spec.source import Place
from flowengine.spec.workflow import STEP_KINDS, AgentKeys, AgentStep, StepSpec
from flowengine.templates import Template
from flowengine.text import suggest

_TEMPLATED = ("when", "for_each", "with", "set", "fail", "ask", "choices", "result", "repeat")


@dataclass
class Draft:
    name: str
    node: YamlNode
    kind: str = ""
    spec: StepSpec | None = None  # None: faulty, and reported
    agent: AgentDraft | None = None
    inner: dict[str, "Draft"] = field(default_factory=dict)
    reads: dict[str, Template | Place] = field(default_factory=dict)  # by it, or by steps in it


def _templates(node: YamlNode) -> Iterator[Template]:
    if isinstance(node.value, str):
        yield Template(node.value, node.place)
    elif node.exists:
        for key in node.parsed.children:
            yield from _templates(node / key)


def draft_steps(node: YamlNode, unit: CompilationUnit) -> dict[str, Draft]:
    if not node.entries():
        unit.problems.error(
            node.key, "`steps` is empty", "add a step, such as `first: {prompt: …}`"
        )
    return {name: _draft(name, step, unit) for name, step in node.entries()}


def _draft(name: str, node: YamlNode, unit: CompilationUnit) -> Draft:
    unit.check_identifier(name, node, "step")
    parsed = parse_by_kind(STEP_KINDS, node, unit.problems, "step")
    if parsed is None:
        return Draft(name, node)
    kind, spec = parsed
    draft = Draft(name, node, {"prompt": "agent", "steps": "group"}.get(kind, kind), spec)
    templates = [found for key in _TEMPLATED for found in _templates(node / key)]
    if isinstance(spec, AgentStep):
        draft.agent = AgentDraft([*_named_agent(spec, node, unit), (spec, node)], unit)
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


def _named_agent(
    spec: AgentStep, node: YamlNode, unit: CompilationUnit
) -> list[tuple[AgentKeys, YamlNode]]:
    if spec.agent is None:
        return []
    unit.used_agents.add(spec.agent)
    if spec.agent not in unit.named_agents:
        hint = suggest(spec.agent, unit.named_agents, "entries of `agents`")
        unit.problems.error((node / "agent").place, f"unknown agent `{spec.agent}`", hint)
    found = unit.named_agents.get(spec.agent)
    return [found] if found else []


def in_order(drafts: dict[str, Draft], problems: Diagnostics) -> list[Draft]:
    """Each step after the siblings that it reads. Cycles are reported, and broken."""
    edges = [
        (other, name) for name, step in drafts.items() for other in step.reads if other in drafts
    ]
    if not edges:  # networkx is slow to import, and here has nothing to decide.
        return list(drafts.values())
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    graph.add_nodes_from(drafts)
    graph.add_edges_from(edges)
    position = {name: at for at, name in enumerate(drafts)}
    for tangle in list(networkx.strongly_connected_components(graph)):
        first = min(tangle, key=position.__getitem__)
        if len(tangle) > 1 or graph.has_edge(first, first):
            inside = graph.subgraph(tangle)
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
