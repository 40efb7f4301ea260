"""A template's text in pieces that know where they came from, so that each can be escaped."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes

from flowengine.templates import Template, Variables, sandbox
from flowengine.values import as_text

#: What `sketch` gives in place of an expression's text.
UNKNOWN = "\ufffc"
_ROOTS = frozenset(("args", "inputs", "env", "secrets", "idempotency_key"))


class Piece(NamedTuple):
    text: str
    origins: frozenset[str] = frozenset()  # such as `args`; none if the author wrote it
    is_url_encoded: bool = False


def joined(pieces: list[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _names(node: nodes.Node) -> set[str]:
    return {found.name for found in (node, *node.find_all(nodes.Name)) if type(found) is nodes.Name}


def _tree(source: str) -> nodes.Template:
    try:
        return sandbox.ENVIRONMENT.parse(source)
    except (jinja2.TemplateSyntaxError, RecursionError, ValueError):  # The compiler reports it.
        return nodes.Template([])


@lru_cache(maxsize=4096)
def _roots(source: str) -> frozenset[str]:
    return _ROOTS & _names(_tree(source))


def reads(template: Template, root: str) -> bool:
    return not template.is_literal and root in _roots(template.source)


def bare_arguments(template: Template) -> set[str]:
    """The names in `args.NAME` that no `default` or condition of the template guards."""

    def inside(node: nodes.Node) -> Iterator[str]:
        if isinstance(node, nodes.Getattr) and getattr(node.node, "name", "") == "args":
            yield node.attr
        has_default = isinstance(node, nodes.Filter) and node.name in ("default", "d")
        if not (has_default or isinstance(node, nodes.If | nodes.CondExpr)):
            for child in node.iter_child_nodes():
                yield from inside(child)

    return set(inside(_tree(template.source)))


def listed_words(template: Template) -> set[Any]:
    """What the author wrote inside lists, such as `--limit` in `['--limit', args.n]`."""
    expression = sandbox.sole_expression(_tree(template.source))
    options: list[Any] = [expression]
    if isinstance(expression, nodes.CondExpr):
        options = [expression.expr1, expression.expr2]
    items = (item for found in options if isinstance(found, nodes.List) for item in found.items)
    return {item.value for item in items if isinstance(item, nodes.Const)}


def _split(source: str) -> tuple[nodes.Template, list[Piece]]:
    """The tree with each piece of output passed to `_keep`, and those pieces in order."""
    tree, found = _tree(source), list[Piece]()

    def kept(node: nodes.Expr) -> nodes.Expr:
        if isinstance(node, nodes.CondExpr):
            return nodes.CondExpr(node.test, kept(node.expr1), kept(node.expr2 or nodes.Const("")))
        if isinstance(node, nodes.Concat):
            return nodes.Concat([kept(part) for part in node.nodes])
        if isinstance(node, nodes.TemplateData):
            node = nodes.Const(node.data)
        names = _names(node)
        # A variable of the template's own may hold anything that the template reads.
        origins = frozenset(names) if names <= _ROOTS else _roots(source)
        text = as_text(node.value) if isinstance(node, nodes.Const) else UNKNOWN
        is_encoded = isinstance(node, nodes.Filter) and node.name == "urlencode"
        found.append(Piece(text, origins, is_encoded))
        arguments = [nodes.Const(len(found) - 1), nodes.Filter(node, "string", [], [], None, None)]
        return nodes.Call(nodes.Name("_keep", "load"), arguments, [], None, None)

    def visit(node: nodes.Node) -> None:
        if isinstance(node, nodes.Output):
            node.nodes = [kept(child) for child in node.nodes]
        elif not isinstance(node, nodes.AssignBlock):
            for child in node.iter_child_nodes():
                visit(child)

    visit(tree)
    return tree, found


def sketch(template: Template) -> list[Piece]:
    """The pieces of all of its branches, as far as they are known without rendering."""
    return [Piece(template.source)] if template.is_literal else _split(template.source)[1]


@lru_cache(maxsize=4096)
def _compiled(source: str) -> tuple[jinja2.Template, list[Piece]]:
    tree, found = _split(source)
    return sandbox.compile_tree(tree), found


def render_pieces(template: Template, variables: Variables) -> list[Piece]:
    """Joined, they are `template.text(variables)`. Raises RenderError."""
    if template.is_literal:
        return [Piece(template.source)]
    compiled, sketched = _compiled(template.source)
    pieces: list[Piece] = []

    def keep(number: int, text: str) -> str:
        pieces.append(sketched[number]._replace(text=text))
        return text

    try:
        sandbox.render_text(compiled, {**variables, "_keep": keep})
    except Exception as error:
        raise template.failure(error) from None
    return pieces
