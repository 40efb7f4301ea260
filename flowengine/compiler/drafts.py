"""Steps as written, with the steps that each reads, and from those their order."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from flowengine.compiler.agents import AgentDraft
from flowengine.compiler.unit import FileContext
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import Spot
from flowengine.spec.parse import parse_by_kind
from flowengine.spec.source import Place
from flowengine.spec.workflow import STEP_KINDS, AgentKeys, AgentStep, StepSpec
from flowengine.templates import Template
from flowengine.text import suggest

_TEMPLATED = ("when", "for_each", "with", "set", "fail", "ask", "choices", "result", "repeat")


@dataclass
class Draft:
    name: str
    spot: Spot
    kind: str = ""
    spec: StepSpec | None = None  # None: faulty, and reported
    agent: AgentDraft | None = None
    inner: dict[str, "Draft"] = field(default_factory=dict)
    reads: dict[str, Template | Place] = field(default_factory=dict)  # by it, or by steps in it


def _templates(spot: Spot) -> Iterator[Template]:
    if isinstance(spot.value, str):
        yield Template(spot.value, spot.place)
    elif spot.exists:
        for key in spot.node.children:
            yield from _templates(spot / key)


def draft_steps(spot: Spot, context: FileContext) -> dict[str, Draft]:
    if not spot.entries():
        context.faults.error(
            spot.key, "`steps` is empty", "add a step, such as `first: {prompt: …}`"
        )
    return {name: _draft(name, step, context) for name, step in spot.entries()}


def _draft(name: str, spot: Spot, context: FileContext) -> Draft:
    context.check_identifier(name, spot, "step")
    parsed = parse_by_kind(STEP_KINDS, spot, context.faults, "step")
    if parsed is None:
        return Draft(name, spot)
    kind, spec = parsed
    draft = Draft(name, spot, {"prompt": "agent", "steps": "group"}.get(kind, kind), spec)
    templates = [found for key in _TEMPLATED for found in _templates(spot / key)]
    if isinstance(spec, AgentStep):
        draft.agent = AgentDraft([*_named_agent(spec, spot, context), (spec, spot)], context)
        templates += draft.agent.templates
    for template in templates:
        if not template.is_literal:
            from flowengine.compiler.markup import steps_read

            draft.reads |= dict.fromkeys(steps_read(template), template)
    draft.reads |= {other: (spot / "needs" / at).place for at, other in enumerate(spec.needs)}
    if draft.kind == "group":
        draft.inner = draft_steps(spot / "steps", context)
        for step in draft.inner.values():
            draft.reads |= step.reads
        draft.reads = {name: at for name, at in draft.reads.items() if name not in draft.inner}
    return draft


def _named_agent(spec: AgentStep, spot: Spot, context: FileContext) -> list[tuple[AgentKeys, Spot]]:
    if spec.agent is None:
        return []
    context.used_agents.add(spec.agent)
    if spec.agent not in context.named_agents:
        mend = suggest(spec.agent, context.named_agents, "entries of `agents`")
        context.faults.error((spot / "agent").place, f"unknown agent `{spec.agent}`", mend)
    found = context.named_agents.get(spec.agent)
    return [found] if found else []


def in_order(drafts: dict[str, Draft], faults: Diagnostics) -> list[Draft]:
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
            _report_cycle([*path, path[0]], drafts[path[0]], faults)
            graph.remove_edges_from(list(inside.edges))
    return [drafts[name] for name in networkx.topological_sort(graph)]


def _report_cycle(path: list[str], first: Draft, faults: Diagnostics) -> None:
    read = first.reads[path[1]]
    if isinstance(read, Template):
        from flowengine.compiler.markup import locate, steps_read, word

        read = locate(read, steps_read(read)[path[1]], word(path[1]))
    mend = "remove one of these references; for a loop, use a group with `repeat` and `previous`"
    faults.error(read, f"steps wait for each other in a cycle: {' -> '.join(path)}", mend)
