"""A graph's `result`."""

from typing import NamedTuple

from flowengine.compiler import plan
from flowengine.compiler.names import Names, StepFacts
from flowengine.compiler.shapes import NullIf, Shape
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.nodes import YamlNode


class Compiled(NamedTuple):
    graph: plan.Graph
    output: Shape
    names: Names  # as its `result` sees them


def with_result(
    steps: list[plan.Step], last: StepFacts, owner: YamlNode, names: Names, unit: CompilationUnit
) -> Compiled:
    node = owner / "result"
    if not node.exists:
        output = last.output
        if last.empty_statuses:
            how = "is skipped" if "skipped" in last.empty_statuses else "fails"
            output = output._replace(null_if=NullIf(f"`{steps[-1].name}` {how}"))
        graph = plan.Graph(steps, None, steps[-1].node.key if steps else node.key)
        return Compiled(graph, output, names)
    tree, shape = unit.values.tree(node.value, node, names)
    return Compiled(plan.Graph(steps, plan.SetValue(tree), node.key), shape, names)
