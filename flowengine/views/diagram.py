"""A workflow's steps as Mermaid or DOT. Nodes are numbered, since a name may be a keyword."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flowengine.text import one_line
from flowengine.trace.events import GuardOutline, StepOutline


class _Steps:
    def __init__(self, steps: Sequence[StepOutline]) -> None:
        self.node = {step.id: f"s{number}" for number, step in enumerate(steps)}
        self.inside: dict[str | None, list[StepOutline]] = {}
        for step in steps:
            self.inside.setdefault(step.parent, []).append(step)
        named = {(step.parent, step.name): step for step in steps}
        self.edges = [(named[step.parent, name], step) for step in steps for name in step.needs]


class _Box(NamedTuple):
    node: str
    lines: list[str]
    is_guard: bool = False


class _Team:
    """What is drawn inside an agent step that has hand-offs or guards."""

    def __init__(self, step: StepOutline, node: str) -> None:
        agents = {agent.name: f"{node}a{number}" for number, agent in enumerate(step.agents)}
        guards: dict[str, _Box] = {}  # by place, since one may cover several agents
        self.boxes: list[_Box] = []
        self.handoffs: list[tuple[str, str]] = []
        self.checks: list[tuple[str, str]] = []
        for agent in step.agents:
            own, name = agents[agent.name], one_line(agent.name or "agent")
            name += " (start)" if agent.name and not self.boxes else ""
            self.boxes.append(_Box(own, [name, one_line(agent.model), *_tools(agent.tools)]))
            self.handoffs += [(own, agents[other]) for other in agent.handoffs]
            for guard in agent.guards:
                box = _Box(f"{node}g{len(guards)}", _guard_label(guard), is_guard=True)
                other = guards.setdefault(f"{guard.stage} {guard.place}", box).node
                self.checks.append((other, own) if guard.stage == "input" else (own, other))
        self.boxes += guards.values()


def _bare(template: str) -> str:
    return one_line(re.sub(r"^\s*\{\{|\}\}\s*$", "", template), 60)


def _tools(names: list[str]) -> list[str]:
    return [f"tools: {one_line(', '.join(names), 60)}"] if names else []


def _guard_label(guard: GuardOutline) -> list[str]:
    title = f"{guard.stage} guard" + (f": {one_line(guard.call)}" if guard.call else "")
    return [title, f"blocks when {_bare(guard.block_when)}"]


def _is_frame(step: StepOutline) -> bool:
    return step.kind == "group" or bool(step.agents)


def _label(step: StepOutline) -> list[str]:
    lines = [step.name]
    if not step.agents:
        lines += [one_line(f"{step.kind}: {step.detail}" if step.detail else step.kind)]
        lines += _tools(step.tools)
    lines += [f"when {_bare(step.when)}"] if step.when else []
    lines += [f"for each of {_bare(step.for_each)}"] if step.for_each else []
    return lines + ([f"up to {step.max_rounds} rounds"] if step.max_rounds else [])


def mermaid(steps: Sequence[StepOutline]) -> str:
    found = _Steps(steps)

    def escaped(line: str) -> str:
        return re.sub(r'["#&<>`]', lambda sign: f"#{ord(sign[0])};", line)

    def box(shown: _Box) -> str:
        before, after = ("{{", "}}") if shown.is_guard else ("[", "]")
        return f'{shown.node}{before}"{"<br>".join(map(escaped, shown.lines))}"{after}'

    def draw(parent: str | None, indent: str) -> Iterator[str]:
        for step in found.inside.get(parent, ()):
            node, inner = found.node[step.id], indent + "  "
            if not _is_frame(step):
                yield indent + box(_Box(node, _label(step)))
                continue
            yield f'{indent}subgraph {node}["{", ".join(map(escaped, _label(step)))}"]'
            yield from draw(step.id, inner)
            team = _Team(step, node)
            yield from (inner + box(each) for each in team.boxes)
            yield from (f"{inner}{one} -->|hands off| {other}" for one, other in team.handoffs)
            yield from (f"{inner}{one} -.-> {other}" for one, other in team.checks)
            yield f"{indent}end"

    edges = (
        f"  {found.node[first.id]} {'-.->' if then.when else '-->'} {found.node[then.id]}"
        for first, then in found.edges
    )
    return "\n".join(["flowchart TD", *draw(None, "  "), *edges])


def dot(steps: Sequence[StepOutline]) -> str:
    found = _Steps(steps)

    def label(lines: list[str]) -> str:
        return "\\n".join(re.sub(r'["\\]', r"\\\g<0>", line) for line in lines)

    def box(shown: _Box) -> str:
        shape = ", shape=hexagon, style=solid" if shown.is_guard else ""
        return f'{shown.node} [label="{label(shown.lines)}"{shape}]'

    def draw(parent: str | None, indent: str) -> Iterator[str]:
        for step in found.inside.get(parent, ()):
            node, inner = found.node[step.id], indent + "  "
            if not _is_frame(step):
                yield indent + box(_Box(node, _label(step)))
                continue
            yield f"{indent}subgraph cluster_{node} {{"
            yield f'{inner}label="{label(_label(step))}"; style=rounded'
            yield from draw(step.id, inner)
            team = _Team(step, node)
            yield from (inner + box(each) for each in team.boxes)
            yield from (f'{inner}{a} -> {b} [label="hands off"]' for a, b in team.handoffs)
            yield from (f"{inner}{a} -> {b} [style=dashed]" for a, b in team.checks)
            yield f"{indent}}}"

    def anchor(step: StepOutline, at: int) -> str:
        """DOT joins nodes only, so an edge of a group is drawn from one inside it."""
        while step.kind == "group":
            step = found.inside[step.id][at]
        return found.node[step.id] + ("a0" if step.agents else "")

    def edge(first: StepOutline, then: StepOutline) -> str:
        ends = (("ltail", first), ("lhead", then))
        style = [f"{end}=cluster_{found.node[s.id]}" for end, s in ends if _is_frame(s)]
        style += ["style=dashed"] if then.when else []
        line = f"  {anchor(first, -1)} -> {anchor(then, 0)}"
        return f"{line} [{', '.join(style)}]" if style else line

    head = ["digraph workflow {", "  compound=true", "  node [shape=box, style=rounded]"]
    return "\n".join([*head, *draw(None, "  "), *(edge(*pair) for pair in found.edges), "}"])
