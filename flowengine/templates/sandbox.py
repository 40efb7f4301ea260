"""Jinja, restricted to deterministic work on JSON values."""

import json
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, wraps
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes
from jinja2.runtime import LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.utils import Namespace

from flowengine.templates import costs, limits
from flowengine.templates.limits import CALL_COST, charge_new, check_size, measure, spend, usage
from flowengine.templates.rewrite import SandboxRewriter
from flowengine.text import listed
from flowengine.values import as_text, decode, int_if_whole, type_name

TEXT_FILTERS = (
    "upper", "lower", "title", "capitalize", "trim", "replace", "truncate", "indent", "format",
    "center", "wordwrap", "safe", "e", "escape", "forceescape", "striptags",
)  # fmt: skip

COMPARISONS = {
    "eq": operator.eq, "ne": operator.ne, "gt": operator.gt, "gteq": operator.ge,
    "lt": operator.lt, "lteq": operator.le,
}  # fmt: skip


class Missing(jinja2.StrictUndefined):
    """An error wherever it is used, but `a.b.c | default(…)` works if `a` is missing."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self


class _MissingKey(Missing):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        """Made only when it is shown, since it reads every key."""
        obj = self._undefined_obj
        if isinstance(obj, Mapping):
            has = f"the keys are {listed(obj)}" if obj else "the object is empty"
        else:
            has = f"the list holds {len(obj)}" if isinstance(obj, list) else ""
        hint = f"there is no `{self._undefined_name}`: {has or f'the value is {type_name(obj)}'}"
        return f"{hint}. Use `| default(…)` for what may be missing"


def plain(value: Any) -> Any:
    """The JSON value for whatever an expression gave."""
    kind = type(value)
    if kind is str or kind is int or kind is bool:
        return value
    if kind is list:
        return [plain(child) for child in value]
    if kind is dict:
        return {as_text(name): plain(child) for name, child in value.items()}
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
    if type(value) is str:
        text = value
    elif type(value) is int:
        text = str(charge_new(value))
    else:
        spend(measure(value, is_written=True).size // 2 + 4 * CALL_COST)
        text = as_text(plain(value))
    check_size(len(text))
    return text


@jinja2.pass_context  # so that Jinja folds no constants at compile time, outside the limits
def _written(context: Any, value: Any) -> str:
    text, used = _text(value), usage.get()
    spend(CALL_COST)
    used.buffered += len(text)
    check_size(used.buffered)
    return text


def _joined(values: Iterable[Any], separator: str = "") -> str:
    texts, size = [], -len(separator)
    for value in values:
        texts.append(_text(value))
        size += len(texts[-1]) + len(separator)
        check_size(size)
    spend(CALL_COST + 20 * len(texts))
    text: str = charge_new(separator.join(texts))
    return text


def _end_block(pieces: Iterable[str]) -> str:
    text, used = _joined(pieces), usage.get()
    used.buffered = max(used.buffered - len(text), 0)
    return text


def _counted(iterable: Any, cost_of_turn: int) -> list[Any]:
    limits.count_turns(operator.length_hint(iterable), cost_of_turn)
    return list(iterable)


def _to_json(value: Any, indent: int | str | None = None) -> str:
    extent = measure(value, is_written=True)
    spend(extent.size // 2 + 4 * CALL_COST)
    if isinstance(indent, int | str):
        width = len(indent) if isinstance(indent, str) else indent
        check_size(extent.size + extent.indents * width)
        spend((extent.values + 10) * CALL_COST + extent.indents * 10)
    return json.dumps(plain(value), ensure_ascii=False, indent=indent)


def _range(*ends: Any) -> range:
    numbers = safe_range(*map(int_if_whole, ends))
    spend(len(numbers) * (max(numbers.start.bit_length(), numbers.stop.bit_length()) // 64 * 16))
    return numbers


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


def _compare(left: Any, name: str, right: Any) -> Any:
    spend(CALL_COST)
    if name in COMPARISONS:
        costs.check_comparison(left, right)
        return COMPARISONS[name](left, right)
    costs.check_search(left, right)
    is_found = left in _searchable(right)
    return is_found if name == "in" else not is_found


def _measured(value: Any) -> Any:
    """For a value that Python is about to compare or hash."""
    spend(measure(value).size // 4)
    return value


def _sliced(value: Any, has_step: bool) -> Any:
    spend(CALL_COST + (len(value) // 4 if has_step else 0))
    return charge_new(value)


class _JsonBool(int):
    def __str__(self) -> str:
        return as_text(bool(self))


def _formattable(value: Any, pattern: str) -> Any:
    """Converts values that `%s` would otherwise write as Python rather than JSON."""
    if isinstance(value, tuple):
        return tuple(_formattable(item, "") for item in value)
    if isinstance(value, Mapping) and "%(" in pattern:
        return {name: _formattable(item, "") for name, item in value.items()}
    if isinstance(value, bool):
        return _JsonBool(value)
    return _text(value) if isinstance(value, Mapping | list | None) else value


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(("+", "-", "*", "/", "//", "**", "%"))
    concat = staticmethod(_end_block)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(argument) is str:
            spend(CALL_COST // 2 + len(argument) // 8)
            if type(obj) is dict and argument in obj:
                return obj[argument]
        elif type(argument) is not int:
            _measured(argument)
        spend(2 * CALL_COST)
        if isinstance(obj, jinja2.Undefined):
            return obj
        if isinstance(obj, LoopContext | Namespace) or hasattr(obj, "_fields"):
            spend(2 * CALL_COST)
            return super().getattr(obj, argument)
        try:
            return obj[_as_key(charge_new(argument), obj)]
        except (LookupError, TypeError):
            return _MissingKey(obj=obj, name=argument)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A dot reads data keys only, so `x.items` is the key."""
        return self.getitem(obj, attribute)

    def call(self, context: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        spend((6 + 4 * len(options)) * CALL_COST)
        if isinstance(function, LoopContext) and arguments:  # in a recursive loop
            arguments = (_counted(arguments[0], usage.get().max_turn_cost), *arguments[1:])
        elif function is dict or function is Namespace:
            for source in arguments:
                if isinstance(source, dict):
                    spend(3 * len(source))
                else:
                    _measured(source)
        else:
            for argument in arguments:
                _measured(argument)
        return super().call(context, function, *arguments, **options)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        spend(CALL_COST + CALL_COST // 2)
        if operator == "%" and isinstance(left, str):
            measure(right, is_written=True)
            right = _formattable(right, left)
        costs.check_operator(operator, left, right)
        return charge_new(self.binop_table[operator](left, right))


def _eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """Filters give lists, so that `| select | length` works and a result can be read twice."""

    @wraps(function)
    def eager(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return list(result) if isinstance(result, Iterator) else result

    return eager


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a text filter a list or an object as JSON. Jinja would give it Python's `repr`."""
    at = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def on_text(*given: Any, **options: Any) -> Any:
        rest = (_text(v) if isinstance(v, dict | list) else v for v in given[at + 1 :])
        return function(*given[:at], _text(given[at]), *rest, **options)

    return on_text


def _join(items: Any, d: str = "", attribute: str | None = None) -> str:
    chosen = (item if attribute is None else ENVIRONMENT.getitem(item, attribute) for item in items)
    return _joined(chosen, _text(d))


ENVIRONMENT = _Sandbox(
    undefined=Missing, keep_trailing_newline=True, finalize=_written, optimized=False
)
ENVIRONMENT.globals = {"range": _range, "namespace": Namespace, "dict": dict}
_FILTERS = {
    **{
        name: function if name in TEXT_FILTERS else _eager(function)
        for name, function in ENVIRONMENT.filters.items()
        if name not in ("random", "attr", "pprint")
    },
    "map": _eager(costs.limited_map(ENVIRONMENT.filters["map"])),
    "string": _text,
    "join": _join,
    "tojson": _to_json,
    "lines": lambda text: [
        line.removesuffix("\r") for line in _text(text).split("\n") if line.strip()
    ],
    "from_json": _from_json,
}
_LIMITED = {name: costs.limited_filter(ENVIRONMENT, name, _FILTERS[name]) for name in _FILTERS}
ENVIRONMENT.filters = {
    **_LIMITED,
    **{name: _on_text(_LIMITED[name]) for name in TEXT_FILTERS},
    "_compare": _compare,
    "_counted": _counted,
    "_joined": _joined,
    "_measured": _measured,
    "_searchable": _searchable,
    "_sliced": _sliced,
    "_stored": limits.charge_stored,
}
_TESTS: dict[str, Any] = {
    **ENVIRONMENT.tests,
    "in": lambda value, container: value in _searchable(container),
}
ENVIRONMENT.tests = {name: costs.limited_test(name, _TESTS[name]) for name in _TESTS}


def sole_expression(tree: nodes.Template) -> nodes.Expr | None:
    """The expression that is the whole template, apart from space around it."""
    if len(tree.body) != 1 or not isinstance(output := tree.body[0], nodes.Output):
        return None
    pieces = [n for n in output.nodes if not (type(n) is nodes.TemplateData and n.data.isspace())]
    return pieces[0] if len(pieces) == 1 and not isinstance(pieces[0], nodes.TemplateData) else None


@lru_cache(maxsize=4096)
def _compiled(source: str, typed: bool) -> tuple[jinja2.Template, nodes.Expr | None]:
    tree = ENVIRONMENT.parse(source)
    expression = sole_expression(tree) if typed else None
    if expression:
        tree = nodes.Template([nodes.Assign(nodes.Name("value", "store"), expression)], lineno=1)
    return compile_tree(tree), expression


def compile_tree(tree: nodes.Template) -> jinja2.Template:
    rewritten = SandboxRewriter().visit(tree).set_lineno(1)
    return ENVIRONMENT.from_string(rewritten.set_environment(ENVIRONMENT))


def _is_reference(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Getattr | nodes.Getitem):
        return _is_reference(node.node)
    return isinstance(node, nodes.Name)


def render(source: str, variables: Mapping[str, Any], typed: bool) -> Any:
    template, expression = _compiled(source, typed)
    if expression is None:
        return render_text(template, variables)
    usage.set(limits.Usage())
    value = vars(template.make_module(dict(variables)))["value"]
    if not _is_reference(expression):  # A plain reference is exempt from the size limit.
        measure(value, is_written=True)
    return plain(value)


def render_text(template: jinja2.Template, variables: Mapping[str, Any]) -> str:
    usage.set(limits.Usage())
    pieces, size = [], 0
    for piece in template.generate(variables):
        pieces.append(piece)
        size += len(piece)
        check_size(size)
    return "".join(pieces)
