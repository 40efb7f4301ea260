"""Jinja, narrowed to deterministic work on JSON values."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from flowengine.text import listed
from flowengine.values import as_text, decode, int_if_whole, type_name

MOST_CHARACTERS = 50_000_000
MOST_LOOP_TURNS = 5_000_000
TEXT_FILTERS = (
    "upper", "lower", "title", "capitalize", "trim", "replace", "truncate", "indent", "format",
    "center", "wordwrap", "safe", "e", "escape", "forceescape", "striptags",
)  # fmt: skip

_loop_turns = ContextVar("loop_turns", default=0)


class Missing(jinja2.StrictUndefined):
    """An error wherever it is used, but `a.b.c | default(…)` works if `a` is missing."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self


def _too_large() -> NoReturn:
    raise ValueError(f"it grows past the limit of {MOST_CHARACTERS:,} characters or items")


def plain(value: Any) -> Any:
    """The JSON value for whatever an expression gave."""
    if type(value) is jinja2.Undefined:  # from an `if` with no `else`
        return ""
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is no JSON number")
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {as_text(name): plain(child) for name, child in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(child) for child in value]
    raise ValueError("it gives something that is no JSON value")


def _text(value: Any) -> str:
    text = as_text(plain(value))
    if len(text) > MOST_CHARACTERS:
        _too_large()
    return text


def _counted(iterable: Any) -> list[Any]:
    items = list(iterable)
    _loop_turns.set(_loop_turns.get() + len(items))
    if _loop_turns.get() > MOST_LOOP_TURNS:
        raise ValueError(f"its loops pass the limit of {MOST_LOOP_TURNS:,} turns")
    return items


def _from_json(text: Any) -> Any:
    try:
        return decode(_text(text))
    except ValueError as error:
        raise ValueError(f"`from_json` got text that is not JSON: {error}") from None


def _as_key(key: Any, container: Any) -> Any:
    """The keys of JSON are text, though an author writes `404: gone` and looks up a number."""
    key = int_if_whole(key)
    is_number = isinstance(key, int | float) and isinstance(container, Mapping)
    return as_text(key) if is_number and key not in container else key


class _Keys(NamedTuple):
    of: Mapping[Any, Any]

    def __contains__(self, key: object) -> bool:
        return _as_key(key, self.of) in self.of


def _searchable(container: Any) -> Any:
    return _Keys(container) if isinstance(container, Mapping) else container


class _Truth(int):
    def __str__(self) -> str:
        return as_text(bool(self))


def _formattable(value: Any, pattern: str) -> Any:
    """`%s` would write Python's spelling."""
    if isinstance(value, tuple):
        return tuple(_formattable(item, "") for item in value)
    if isinstance(value, Mapping) and "%(" in pattern:
        return {name: _formattable(item, "") for name, item in value.items()}
    if isinstance(value, bool):
        return _Truth(value)
    return _text(value) if isinstance(value, Mapping | list | None) else value


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%"))

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, jinja2.Undefined):
            return obj
        if isinstance(obj, LoopContext | Namespace) or hasattr(obj, "_fields"):
            return super().getattr(obj, argument)
        try:
            return obj[_as_key(argument, obj)]
        except (LookupError, TypeError):
            if isinstance(obj, Mapping):
                has = f"the keys are {listed(obj)}" if obj else "the object is empty"
            else:
                has = f"the list holds {len(obj)}" if isinstance(obj, list) else ""
            hint = f"there is no `{argument}`: {has or f'the value is {type_name(obj)}'}"
            return self.undefined(hint=f"{hint}. Use `| default(…)` for what may be missing")

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A dot reads data keys only, so `x.items` is the key."""
        return self.getitem(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            right = _formattable(right, left) if isinstance(left, str) else right
        elif operator == "**":
            if abs(right) * math.log2(abs(left) + 1) > 10_000:
                _too_large()
        else:
            sizes = [len(side) if isinstance(side, str | list) else side for side in (left, right)]
            if sizes != [left, right] and sizes[0] * sizes[1] > MOST_CHARACTERS:
                _too_large()
        return super().call_binop(context, operator, left, right)


def _eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """Filters give lists, so that `| select | length` works and a result can be read twice."""

    @wraps(function)
    def eager(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return list(result) if isinstance(result, Iterator) else result

    return eager


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja would hand a text filter Python's spelling of a list."""
    at = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def on_text(*given: Any, **options: Any) -> Any:
        rest = (_text(v) if isinstance(v, dict | list) else v for v in given[at + 1 :])
        return function(*given[:at], _text(given[at]), *rest, **options)

    return on_text


def _join(items: Any, d: str = "", attribute: str | None = None) -> str:
    chosen = (item if attribute is None else ENVIRONMENT.getitem(item, attribute) for item in items)
    return _text(d.join(map(_text, chosen)))


ENVIRONMENT = _Sandbox(undefined=Missing, keep_trailing_newline=True, finalize=_text)
ENVIRONMENT.globals = {
    "range": lambda *ends: safe_range(*map(int_if_whole, ends)),
    "namespace": Namespace,
    "dict": dict,
}
ENVIRONMENT.filters = {
    **{
        name: _eager(function)
        for name, function in ENVIRONMENT.filters.items()
        if name not in ("random", "attr", "pprint")
    },
    **{name: _on_text(ENVIRONMENT.filters[name]) for name in TEXT_FILTERS},
    "string": _text,
    "join": _join,
    "tojson": lambda value, indent=None: json.dumps(
        plain(value), ensure_ascii=False, indent=indent
    ),
    "lines": lambda text: [
        line.removesuffix("\r") for line in _text(text).split("\n") if line.strip()
    ],
    "from_json": _from_json,
    "_counted": _counted,
    "_searchable": _searchable,
}
ENVIRONMENT.tests["in"] = lambda value, container: value in _searchable(container)


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Narrow(NodeTransformer):
    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [_filtered(piece, "string") for piece in node.nodes]
        return node

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if (last := node.ops[-1]).op in ("in", "notin"):
            last.expr = _filtered(last.expr, "_searchable")
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "_counted")
        return node


def parse(source: str) -> nodes.Template:
    """Raises jinja2.TemplateSyntaxError."""
    return ENVIRONMENT.parse(source)


def sole_expression(tree: nodes.Template) -> nodes.Expr | None:
    """The expression that is the whole template, apart from space around it."""
    if len(tree.body) != 1 or not isinstance(output := tree.body[0], nodes.Output):
        return None
    pieces = [
        piece
        for piece in output.nodes
        if not (isinstance(piece, nodes.TemplateData) and piece.data.isspace())
    ]
    return pieces[0] if len(pieces) == 1 and not isinstance(pieces[0], nodes.TemplateData) else None


@lru_cache(maxsize=4096)
def _compiled(source: str, typed: bool) -> tuple[jinja2.Template, bool]:
    tree = parse(source)
    expression = sole_expression(tree) if typed else None
    if expression:
        tree = nodes.Template([nodes.Assign(nodes.Name("value", "store"), expression)], lineno=1)
    return compile_tree(tree), expression is not None


def compile_tree(tree: nodes.Template) -> jinja2.Template:
    return ENVIRONMENT.from_string(_Narrow().visit(tree).set_lineno(1).set_environment(ENVIRONMENT))


def render(source: str, scope: Mapping[str, Any], typed: bool) -> Any:
    template, is_expression = _compiled(source, typed)
    if is_expression:
        _loop_turns.set(0)
        return plain(vars(template.make_module(dict(scope)))["value"])
    return render_text(template, scope)


def render_text(template: jinja2.Template, scope: Mapping[str, Any]) -> str:
    _loop_turns.set(0)
    pieces, size = [], 0
    for piece in template.generate(scope):
        pieces.append(piece)
        size += len(piece)
        if size > MOST_CHARACTERS:
            _too_large()
    return "".join(pieces)
