"""Rewrites a template so that what Jinja would leave to Python goes through the sandbox."""

from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer


def _filtered(node: nodes.Node, name: str, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


def _unless_constant(node: nodes.Expr, name: str) -> nodes.Expr:
    return node if isinstance(node, nodes.Const) else _filtered(node, name)


def _cost(node: nodes.Node) -> int:
    """The operations of the Python that Jinja makes of a node. Calls count their own cost."""
    own = 10 if isinstance(node, nodes.Stmt | nodes.TemplateData) else 2
    if isinstance(node, nodes.Const) and isinstance(node.value, str):
        own += len(node.value) // 64
    return own + sum(map(_cost, node.iter_child_nodes()))


class SandboxRewriter(NodeTransformer):
    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _filtered(nodes.List(node.nodes, lineno=node.lineno), "_joined")

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        last = node.ops[-1]
        is_search = last.op in ("in", "notin")
        if len(node.ops) == 1:
            if isinstance(last.expr, nodes.Const) and not is_search:
                return node
            return _filtered(node.expr, "_compare", nodes.Const(last.op), last.expr)
        node.expr = _unless_constant(node.expr, "_measured")
        for operand in node.ops:
            operand.expr = _unless_constant(operand.expr, "_measured")
        if is_search:
            last.expr = _filtered(last.expr, "_searchable")
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        cost = _cost(node) - _cost(node.iter)
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "_counted", nodes.Const(cost))
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node.arg, nodes.Slice):
            return _filtered(node, "_sliced", nodes.Const(node.arg.step is not None))
        return node

    def visit_List(self, node: nodes.List | nodes.Tuple) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node, nodes.List) or node.ctx == "load":
            node.items = [_unless_constant(item, "_stored") for item in node.items]
        return node

    visit_Tuple = visit_List

    def visit_Pair(self, node: nodes.Pair) -> nodes.Node:
        self.generic_visit(node)
        node.key = _unless_constant(_unless_constant(node.key, "_measured"), "_stored")
        node.value = _unless_constant(node.value, "_stored")
        return node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        self._unpacking(node)
        for keyword in node.kwargs:
            keyword.value = _unless_constant(keyword.value, "_stored")
        return node

    def _unpacking(self, node: Any) -> Any:
        self.generic_visit(node)
        if node.dyn_args:
            node.dyn_args = _filtered(node.dyn_args, "_measured")
        if node.dyn_kwargs:
            node.dyn_kwargs = _filtered(node.dyn_kwargs, "_stored")
        return node

    visit_Filter = visit_Test = _unpacking
