"""Works out which reads in a template a condition makes safe."""

from contextlib import suppress
from typing import Any

from jinja2 import nodes

from flowengine.templates.sandbox import COMPARISONS

_COMPARISONS: dict[str, Any] = {
    **COMPARISONS,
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


def format_path(path: list[Any]) -> str:
    return ".".join(map(str, path))


def _presence_test(node: nodes.Node) -> list[Any]:
    """The path that `is defined` or `| default(…)` asks about."""
    names = ("defined", "undefined", "default", "d")
    asks = isinstance(node, nodes.Test | nodes.Filter) and node.name in names
    return dotted(node.node) if asks and node.node else []  # type: ignore[attr-defined]


def _decide(node: nodes.Node, known: list[Any], value: Any, missing: list[Any]) -> bool | None:
    """What a condition gives if the path `known` has this value and `missing` has none.

    None if that depends on more.
    """
    if isinstance(node, nodes.Not):
        inner = _decide(node.node, known, value, missing)
        return None if inner is None else not inner
    if isinstance(node, nodes.And | nodes.Or):
        sides = {_decide(side, known, value, missing) for side in (node.left, node.right)}
        decisive = isinstance(node, nodes.Or)
        return decisive if decisive in sides else None if None in sides else not decisive
    if isinstance(node, nodes.Test) and _presence_test(node)[: len(missing)] == missing:
        return node.name == "undefined"
    if isinstance(node, nodes.Test) and value is None and known and dotted(node.node) == known:
        return {"none": True, "mapping": False}.get(node.name)

    def operand(side: nodes.Node) -> Any:
        if known and dotted(side) == known:
            return value
        if isinstance(side, nodes.Filter) and _presence_test(side)[: len(missing)] == missing:
            return side.args[0].as_const() if side.args else ""
        if isinstance(side, nodes.Filter) and side.name in ("length", "count") and side.node:
            return len(operand(side.node))
        if isinstance(side, nodes.Expr):
            return side.as_const()
        raise nodes.Impossible

    with suppress(nodes.Impossible, KeyError, TypeError):
        if isinstance(node, nodes.Compare) and len(node.ops) == 1:
            compare = _COMPARISONS[node.ops[0].op]
            return bool(compare(operand(node.expr), operand(node.ops[0].expr)))
        return bool(operand(node))
    return None


def guarded_by(test: nodes.Node, outcome: bool) -> frozenset[str]:
    """The cases that are ruled out when `test` evaluates to `outcome`.

    `PATH:null` and `PATH:missing`; for a step, `PATH:skipped`, `PATH:failed` and `PATH:errors`;
    `previous`, that it is round 1.
    """
    cases: dict[str, tuple[list[Any], Any, list[Any]]] = {}
    for part in (test, *test.find_all(nodes.Expr)):
        path = dotted(part)
        if prefix := format_path(path):
            cases[f"{prefix}:null"] = path, None, [*path, None]
            cases[f"{prefix}:missing"] = [], None, path
        match path:
            case ["steps" | "previous", str()]:
                for status in ("skipped", "failed"):
                    cases[f"{prefix}:{status}"] = [*path, "status"], status, [*path, "output"]
                cases[f"{prefix}:errors"] = [*path, "errors"], [{}], [*path, None]
            case ["round" | "previous"]:
                cases["previous"] = ["round"], 1, ["previous"]
    return frozenset(name for name, case in cases.items() if _decide(test, *case) is (not outcome))
