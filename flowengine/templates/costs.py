"""The cost of each filter, test and operator, checked against the limits before it runs."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial, wraps
from typing import Any

from jinja2 import Environment, Undefined
from jinja2.filters import make_attrgetter, make_multi_attrgetter

from flowengine.templates import limits
from flowengine.templates.limits import CALL_COST, SEQUENCES, check_size, measure, spend

Check = Callable[..., None]
Function = Callable[..., Any]

_LINE_ENDS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_LONG_RUN = re.compile(r"(?<!\S)\S{50,}|(?<!\s)\s{50,}", re.ASCII)
_PARENTHESIS = re.compile(r"[()]")
_CONVERSION = re.compile(r"[-+ #0]*(\*|[0-9]*)(?:\.(\*|[0-9]*))?[hlL]?(.?)", re.DOTALL)
_SCALARS = (int, float, type(None))

#: Operations for each character that a filter reads, where that is more than a scan.
_CHARACTER_COSTS = {
    "e": 1, "escape": 1, "forceescape": 1, "xmlattr": 2, "float": 1, "int": 1, "urlencode": 4,
    "filesizeformat": 1, "wordcount": 5, "striptags": 12, "title": 6, "from_json": 4,
    "wordwrap": 25, "urlize": 40,
}  # fmt: skip
#: These take constant time, or count their own cost.
_FREE_FILTERS = (
    "default", "d", "length", "count", "first", "last", "string", "tojson", "trim", "truncate",
)  # fmt: skip
#: These return a value that exists already.
_PICKING_FILTERS = ("default", "d", "first", "last", "min", "max", "string")
#: Operations for each item, of the filters that do not look inside one.
_ITEM_COSTS = {
    "list": 3, "reverse": 3, "items": 20, "batch": 30, "slice": 2, "sum": 5, "join": 30,
    "map": 100, "select": 100, "reject": 100, "selectattr": 120, "rejectattr": 120,
}  # fmt: skip
_EQUALITY_AND_ORDER = (
    "==", "eq", "equalto", "!=", "ne", ">", "gt", "greaterthan", ">=", "ge", "<", "lt", "lessthan",
    "<=", "le",
)  # fmt: skip


def _reads_whole(character_cost: int, /, *arguments: Any, **options: Any) -> None:
    for value in (*arguments, *options.values()):
        if isinstance(value, str):
            cost = len(value) * character_cost or len(value) // 4
            spend(CALL_COST + (cost if value.isascii() else cost + len(value)))
        elif isinstance(value, _SCALARS):
            limits.charge_new(value)
            spend(CALL_COST)
        else:
            spend(measure(value, is_written=True).size * max(character_cost, 1))


def _reads_items(item_cost: int, items: Any, /, *arguments: Any, **options: Any) -> None:
    if isinstance(items, str) and not items.isascii():  # Each character becomes an object.
        item_cost += 40
    if isinstance(items, Sized) and not isinstance(items, Undefined):
        spend(len(items) * item_cost)
    for value in (*arguments, *options.values()):
        spend(len(value) // 4 if isinstance(value, str) else 10)


def _comparison_cost(value: Any) -> int:
    """A comparison ends, at the latest, where one of its sides does."""
    if isinstance(value, str):
        return 2 + len(value) // 64
    if isinstance(value, int):
        return 2 + value.bit_length() // 256
    extent = measure(value)
    return 3 * extent.values + extent.size // 64


def check_comparison(left: Any, right: Any) -> None:
    if isinstance(left, str) and isinstance(right, str):
        spend(min(len(left), len(right)) // 16)
    elif isinstance(left, list | tuple | dict) and isinstance(right, list | tuple | dict):
        spend(_comparison_cost(min(left, right, key=len)))


def check_search(value: Any, container: Any) -> None:
    if isinstance(container, str):
        spend(len(container) // 4)
    elif isinstance(container, list | tuple):
        spend(len(container) * _comparison_cost(value))
    elif isinstance(container, range) and type(value) is not int:
        spend(len(container) * 5)
    else:
        spend(_comparison_cost(value))


def _end_of_key(pattern: str, start: int) -> int:
    depth = 0
    for found in _PARENTHESIS.finditer(pattern, start):
        spend(CALL_COST)
        depth += 1 if found[0] == "(" else -1
        if depth == 0:
            return found.end()
    return len(pattern)


def _check_percent(pattern: str, values: Any) -> None:
    spend(len(pattern) // 4 + pattern.count("%") * 4 * CALL_COST)
    remaining = iter(values if isinstance(values, tuple) else [values])
    size, at = len(pattern), 0
    while at := pattern.find("%", at) + 1:
        if pattern.startswith("(", at):
            end = _end_of_key(pattern, at)
            key, at = pattern[at + 1 : end - 1], end
            found = values.get(key) if isinstance(values, Mapping) else None
            remaining = iter([found])
        conversion = _CONVERSION.match(pattern, at)
        assert conversion
        at, kind = conversion.end(), conversion[3]
        width, precision = (
            next(remaining, 0) if number == "*" else int(number or 0)
            for number in conversion.group(1, 2)
        )
        if kind == "%" or not (isinstance(width, int) and isinstance(precision, int)):
            continue
        length = measure(next(remaining, None)).size
        if kind == "s":
            length = min(length, precision) if precision > 0 else length
        else:
            length += max(precision, 0)
            check_size(length)
            spend(length)
        size += max(abs(width), length)
        check_size(size)


def check_operator(operator: str, left: Any, right: Any) -> None:
    if isinstance(left, int) and isinstance(right, int):
        if left.bit_length() > 64 or right.bit_length() > 64:
            spend(limits.number_cost(left) + limits.number_cost(right))
        if operator == "**" and right > 0:
            spend(right.bit_length())
            if abs(left) > 1:
                limits.check_digits(min(right, 10**9) * math.log10(abs(left)))
    elif operator == "+" and isinstance(left, SEQUENCES) and isinstance(right, SEQUENCES):
        check_size(len(left) + len(right))
    elif operator == "*" and isinstance(left, SEQUENCES) and isinstance(right, int):
        check_size(len(left) * right)
    elif operator == "*" and isinstance(left, int) and isinstance(right, SEQUENCES):
        check_size(left * len(right))
    elif operator == "%" and isinstance(left, str):
        _check_percent(left, right)


def _remainder(value: Any, num: Any = 2) -> None:
    check_operator("%", value, num)


def _count_lines(text: str) -> int:
    spend(len(text) // 2)
    if text.isprintable():
        return 1
    lines = 1 + sum(map(text.count, _LINE_ENDS))
    spend(lines * 20)
    return lines


def _long_runs_squared(text: str) -> int:
    return sum(len(found[0]) ** 2 for found in _LONG_RUN.finditer(text))


def _center(text: str, width: int = 80) -> None:
    check_size(width)


def _escape(text: str) -> None:
    check_size(len(text) + 3 * sum(map(text.count, "<>&'\"")))


def _format(text: str, /, *arguments: Any, **options: Any) -> None:
    _check_percent(text, options or arguments)


def _indent(text: str, width: Any = 4, first: Any = False, blank: Any = False) -> None:
    check_size(len(text) + _count_lines(text) * (len(width) if isinstance(width, str) else width))


def _lines(text: Any) -> None:
    if isinstance(text, str):
        spend(text.count("\n") * 20)


def _replace(text: str, old: Any, new: Any, count: int | None = None) -> None:
    times = text.count(str(old))
    if count is not None and count >= 0:
        times = min(times, count)
    check_size(len(text) + times * (len(str(new)) - len(str(old))))
    spend(times * 2)


def _trim(text: str, chars: str | None = None) -> None:
    spend(len(text) * len(chars or "") // 64)
    spend(len(text) - len(text.strip(chars)))


def _title(text: str) -> None:
    spend(sum(map(text.count, "-({[< \t" + _LINE_ENDS)) * 2 * CALL_COST)


def _from_json(text: Any) -> None:
    if isinstance(text, str):
        spend((5 + sum(map(text.count, ",[{"))) * 3 * CALL_COST)


def _urlencode(value: Any) -> None:
    if isinstance(value, str):
        more_bytes = len(value.encode(errors="replace")) - len(value)
        check_size(len(value) + 4 * more_bytes)
        spend(12 * more_bytes)


def _wordwrap(
    text: str,
    width: float = 79,
    break_long_words: Any = True,
    wrapstring: str | None = None,
    break_on_hyphens: Any = True,
) -> None:
    columns = max(int(width), 1)
    lines = _count_lines(text) + len(text) // columns
    check_size(len(text) + lines * len(wrapstring or "\n"))
    # The rest of a long word is copied for each line that is broken off it.
    spend((lines + 2) * 300 + _long_runs_squared(text) // columns // 64)


def _urlize(
    text: Any,
    trim_url_limit: Any = None,
    nofollow: Any = False,
    target: Any = None,
    rel: Any = None,
    extra_schemes: Any = None,
) -> None:
    text = str(text)
    links = sum(map(text.count, ".:"))
    check_size(len(text) + links * (len(str(target or "")) + len(str(rel or ""))))
    words = len(text.split())
    spend((words + 3) * (300 + 20 * len(extra_schemes or ())) + 2 * _long_runs_squared(text))


def _batch(items: Any, linecount: int, fill_with: Any = None) -> None:
    if fill_with is not None:
        check_size(linecount)


def _slice(items: Any, slices: int, fill_with: Any = None) -> None:
    check_size(slices)
    spend(max(slices, 0) * 2 * CALL_COST)


def _round(value: Any, precision: int = 0, method: str = "common") -> None:
    limits.check_digits(abs(precision))
    spend(int(precision) ** 2 // 200)
    if method != "common":
        check_operator("*", value, 10**precision)


def _sum(env: Environment, items: Any, attribute: Any = None, start: Any = 0) -> None:
    if not isinstance(start, list | tuple):
        if isinstance(items, range):
            measure(items)
        return
    size = len(start)
    for item in map(make_attrgetter(env, attribute), items):
        size += len(item)
        check_size(size)
        spend(CALL_COST + size // 2)  # The sum so far is copied for each item.


def _check_keys(env: Environment, items: Any, attribute: Any, sorts: bool) -> None:
    spend((len(items) + 6) * CALL_COST)
    keys = items
    if attribute is not None:
        measure(attribute, is_written=True)
        getter = make_multi_attrgetter if sorts else make_attrgetter
        keys = list(map(getter(env, attribute), items))
    extent = measure(keys)
    rounds = len(items).bit_length() if sorts else 1
    spend(2 * extent.size + rounds * (6 * extent.values + extent.size // 16))


def _sort(
    env: Environment,
    items: Any,
    reverse: Any = False,
    case_sensitive: Any = False,
    attribute: Any = None,
) -> None:
    _check_keys(env, items, attribute, sorts=True)


def _groupby(
    env: Environment, items: Any, attribute: Any, default: Any = None, case_sensitive: Any = False
) -> None:
    _check_keys(env, items, attribute, sorts=False)
    spend(len(items) * (4 * len(items).bit_length() + 2 * CALL_COST + measure(default).size))


def _dictsort(
    env: Environment,
    mapping: Any,
    case_sensitive: Any = False,
    by: Any = "key",
    reverse: Any = False,
) -> None:
    if isinstance(mapping, Mapping):
        items = list(mapping if by == "key" else mapping.values())
        _check_keys(env, items, None, sorts=True)


def _pick(env: Environment, items: Any, case_sensitive: Any = False, attribute: Any = None) -> None:
    _check_keys(env, items, attribute, sorts=False)


#: For filters whose output or work can far exceed their input. Each takes its filter's arguments.
_GROWING_FILTERS: dict[str, Check] = {
    "batch": _batch, "center": _center, "e": _escape, "escape": _escape, "forceescape": _escape,
    "format": _format, "indent": _indent, "lines": _lines, "replace": _replace, "round": _round,
    "slice": _slice, "trim": _trim, "urlize": _urlize, "wordwrap": _wordwrap, "title": _title,
    "from_json": _from_json, "urlencode": _urlencode,
}  # fmt: skip
_COMPARING_FILTERS: dict[str, Check] = {
    "sort": _sort, "groupby": _groupby, "dictsort": _dictsort, "unique": _pick, "min": _pick,
    "max": _pick,
}  # fmt: skip


def _limited(function: Function, checks: list[Check], is_new: bool) -> Function:
    at = int(hasattr(function, "jinja_pass_arg"))
    cost = CALL_COST * (2 + len(checks))

    @wraps(function)
    def limited(*given: Any, **options: Any) -> Any:
        spend(cost)
        for check in checks:
            try:
                check(*given[at:], **options)
            except TypeError:  # The filter has a better message for a wrong argument.
                break
        result = function(*given, **options)
        return limits.charge_new(result) if is_new else result

    return limited


def limited_map(function: Function) -> Function:
    """The items that `map` makes with a filter must fit the size limit together."""

    @wraps(function)
    def limited(context: Any, items: Any, /, *arguments: Any, **options: Any) -> Iterator[Any]:
        size = 0
        for item in function(context, items, *arguments, **options):
            if arguments:
                size += len(item) if isinstance(item, SEQUENCES) else 1
                check_size(size)
            yield item

    return limited


def limited_filter(env: Environment, name: str, function: Function) -> Function:
    """A filter that is in none of the tables is charged for reading all of its arguments."""
    checks: list[Check] = []
    if name in _COMPARING_FILTERS:
        checks.append(partial(_COMPARING_FILTERS[name], env))
    elif name in _ITEM_COSTS:
        checks.append(partial(_reads_items, _ITEM_COSTS[name]))
    elif name not in _FREE_FILTERS:
        checks.append(partial(_reads_whole, _CHARACTER_COSTS.get(name, 0)))
    if name in _GROWING_FILTERS:
        checks.append(_GROWING_FILTERS[name])
    if name == "sum":
        checks.append(partial(_sum, env))
    return _limited(function, checks, is_new=name not in _PICKING_FILTERS)


def limited_test(name: str, function: Function) -> Function:
    checks: list[Check] = []
    if name in _EQUALITY_AND_ORDER:
        checks.append(check_comparison)
    elif name == "in":
        checks.append(check_search)
    elif name in ("odd", "even", "divisibleby"):
        checks.append(_remainder)
    elif name in ("lower", "upper", "filter", "test"):
        checks.append(partial(_reads_whole, 1))
    return _limited(function, checks, is_new=False)
