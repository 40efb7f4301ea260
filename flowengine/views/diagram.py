"""A workflow's steps as Mermaid or DOT. Nodes are numbered, since a name may be a keyword."""

import re
from collections.abc import Iterator, Sequence

from flowengine.text import one_line
from flowengine.trace.events import StepOutline


class _Steps:
    def __init__(self, steps: Sequence[StepOutline]) -> None:
        self.node = {step.id: f"s{number}" for number, step in enumerate(steps)}
        self.inside: dict[str | None, list[StepOutline]] = {}
        for step in steps:
            self.inside.setdefault(step.parent, []).append(step)
        named = {(step.parent, step.name): step for step in steps}
        self.edges = [(named[step.parent, name], step) for step in steps for name in step.needs]


def _label(step: StepOutline) -> list[str]:
    def bare(template: str) -> str:
        return one_line(re.sub(r"^\s*\{\{|\}\}\s*$", "", template), 60)

    lines = [step.name, one_line(f"{step.kind}: {step.detail}" if step.detail else step.kind)]
    lines += [f"tools: {one_line(', '.join(step.tools), 60)}"] if step.tools else []
    lines += [f"when {bare(step.when)}"] if step.when else []
    lines += [f"for each of {bare(step.for_each)}"] if step.for_each else []
    return lines + ([f"up to {step.max_rounds} rounds"] if step.max_rounds else [])


def mermaid(steps: Sequence[StepOutline]) -> str:
    found = _Steps(steps)

    def draw(parent: str | None, indent: str) -> Iterator[str]:
        for step in found.inside.get(parent, ()):
            lines = (re.sub(r'["#&<>`]', lambda m: f"#{ord(m[0])};", line) for line in _label(step))
            if step.kind == "group":
                yield f'{indent}subgraph {found.node[step.id]}["{", ".join(lines)}"]'
                yield from draw(step.id, indent + "  ")
                yield f"{indent}end"
            else:
                yield f'{indent}{found.node[step.id]}["{"<br>".join(lines)}"]'

    edges = (
        f"  {found.node[first.id]} {'-.->' if then.when else '-->'} {found.node[then.id]}"
        for first, then in found.edges
    )
    return "\n".join(["flowchart TD", *draw(None, "  "), *edges])


def dot(steps: Sequence[StepOutline]) -> str:
    found = _Steps(steps)

    def draw(parent: str | None, indent: str) -> Iterator[str]:
        for step in found.inside.get(parent, ()):
            label = "\\n".join(re.sub(r'["\\]', r"\\\g<0>", line) for line in _label(step))
            if step.kind == "group":
                yield f"{indent}subgraph cluster_{found.node[step.id]} {{"
                yield f'{indent}  label="{label}"; style=rounded'
                yield from draw(step.id, indent + "  ")
                yield f"{indent}}}"
            else:
                yield f'{indent}{found.node[step.id]} [label="{label}"]'

    def anchor(step: StepOutline, at: int) -> str:
        """DOT joins nodes only, so an edge of a group is drawn from one inside it."""
        while step.kind == "group":
            step = found.inside[step.id][at]
        return found.node[step.id]

    def edge(first: StepOutline, then: StepOutline) -> str:
        ends = (("ltail", first), ("lhead", then))
        style = [f"{end}=cluster_{found.node[s.id]}" for end, s in ends if s.kind == "group"]
        style += ["style=dashed"] if then.when else []
        line = f"  {anchor(first, -1)} -> {anchor(then, 0)}"
        return f"{line} [{', '.join(style)}]" if style else line

    head = ["digraph workflow {", "  compound=true", "  node [shape=box, style=rounded]"]
    return "\n".join([*head, *draw(None, "  "), *(edge(*pair) for pair in found.edges), "}"])
