"""Which steps a template reads, and which reads a condition makes safe."""

import operator
from collections.abc import Iterator
from typing import Any

from jinja2 import nodes

_COMPARISONS: dict[str, Any] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda left, right: left in right,
    "notin": lambda left, right: left not in right,
}


def constant_key(node: nodes.Getattr | nodes.Getitem) -> Any:
    if isinstance(node, nodes.Getattr):
        return node.attr
    return node.arg.value if isinstance(node.arg, nodes.Const) else None


def dotted(node: nodes.Node) -> list[Any]:
    """`a.b["c"]` as its names; empty if it does not begin with a name."""
    if isinstance(node, nodes.Name):
        return [node.name]
    if isinstance(node, nodes.Getattr | nodes.Getitem) and (base := dotted(node.node)):
        return [*base, constant_key(node)]
    return []


def step_reads(tree: nodes.Node) -> Iterator[tuple[str, nodes.Node]]:
    for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
        match dotted(node):
            case ["steps", str(name)]:
                yield name, node


def _tested_step(node: nodes.Node) -> str | None:
    if isinstance(node, nodes.Test | nodes.Filter):
        asks_for_presence = node.name in ("defined", "undefined", "default", "d")
        path = dotted(node.node) if node.node and asks_for_presence else []
        return path[1] if path[:1] == ["steps"] and path[2:3] == ["output"] else None
    path = dotted(node)
    return path[1] if path[:1] == ["steps"] and path[2:] == ["status"] else None


def _if_completed(node: nodes.Node, step: str) -> bool | None:
    """What a condition gives when the step has completed; None if that depends on more."""
    if isinstance(node, nodes.Not):
        inner = _if_completed(node.node, step)
        return None if inner is None else not inner
    if isinstance(node, nodes.And | nodes.Or):
        sides = {_if_completed(node.left, step), _if_completed(node.right, step)}
        decisive = isinstance(node, nodes.Or)
        return decisive if decisive in sides else None if None in sides else not decisive
    if isinstance(node, nodes.Test) and _tested_step(node) == step:
        return node.name == "defined"
    if isinstance(node, nodes.Compare) and dotted(node.expr) == ["steps", step, "status"]:
        try:
            other = node.ops[0].expr.as_const()
            return bool(_COMPARISONS[node.ops[0].op]("completed", other))
        except (nodes.Impossible, KeyError, TypeError):
            pass
    return None


def guarded_by(test: nodes.Node, outcome: bool) -> frozenset[str]:
    """The steps whose output may be read where `test` has given `outcome`."""
    parts = [test, *test.find_all(nodes.Expr)]
    tested = {step for part in parts if (step := _tested_step(part))}
    safe = {step for step in tested if _if_completed(test, step) in (outcome, None)}
    if any(isinstance(part, nodes.Name) and part.name in ("round", "previous") for part in parts):
        safe.add("previous")
    return frozenset(safe)
