"""Patterns for outputs and arguments.

A scalar is that value, a list has those items, and a mapping has at least those keys, unless all
of its keys are checks such as `contains`.
"""

import re
from collections.abc import Iterator
from typing import Any

from flowengine.compiler.shapes import ANY, Shape
from flowengine.schemas import misfits, schema_fault
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import Spot
from flowengine.spec.source import Place
from flowengine.testing.failures import shown
from flowengine.testing.spec import items, written
from flowengine.text import counted, listed, nearest, suggest
from flowengine.values import as_text, texts_in

CHECKS = ("equals", "contains", "not_contains", "matches", "schema")
Miss = tuple[Place, str]


def _is_checks(pattern: Any) -> bool:
    return isinstance(pattern, dict) and bool(pattern) and pattern.keys() <= set(CHECKS)


def check_pattern(pattern: Spot, shape: Shape, faults: Diagnostics) -> None:
    """Report what no value of this shape could meet, and checks that are miswritten."""
    if _is_checks(pattern.value):
        for name, spot in pattern.entries():
            _check_check(name, spot, shape, faults)
    elif isinstance(pattern.value, list):
        for spot in items(pattern):
            check_pattern(spot, shape.item, faults)
    for name, spot in () if _is_checks(pattern.value) else pattern.entries():
        if (field := shape.field(name)) is not None:
            check_pattern(spot, field, faults)
        elif shape.fields and not nearest(name, CHECKS, cutoff=0.8):
            faults.error(spot.key, f"unknown field `{name}`", suggest(name, shape.fields, "fields"))
        elif name not in CHECKS:
            faults.error(spot.key, f"unknown check `{name}`", suggest(name, CHECKS, "checks"))
        elif shape.fields:
            message = f"the check `{name}` stands among fields"
            faults.error(spot.key, message, "put it under the field that it is for")


def _check_check(name: str, spot: Spot, shape: Shape, faults: Diagnostics) -> None:
    if name == "schema":
        fault = schema_fault(spot.value) if isinstance(spot.value, dict) else "it is no mapping"
        if fault:
            faults.error(spot.place, f"this is no JSON Schema: {fault}")
    elif name != "equals" and not items(spot):
        faults.error(spot.key, f"`{name}` is empty, so it checks nothing", "give it some text")
    elif name == "matches":
        for expression in items(spot):
            try:
                re.compile(written(expression))
            except (re.error, OverflowError, RecursionError) as error:
                faults.error(expression.place, f"this is no regular expression: {error}")
    elif name != "equals":
        for part in items(spot):
            if shape.may_be("array"):
                check_pattern(part, shape.item if shape.kinds else ANY, faults)
            elif isinstance(part.value, dict | list):
                faults.error(part.place, f"`{name}` looks for text here", "put it in quotes")


def matches(pattern: Spot, value: Any) -> bool:
    return next(misses(pattern, value, ""), None) is None


def misses(pattern: Spot, value: Any, name: str) -> Iterator[Miss]:
    """The ways in which a value, which messages call `name`, misses a pattern."""
    wanted, place = pattern.value, pattern.place
    if _is_checks(wanted):
        for check, spot in pattern.entries():
            yield from _check_misses(check, spot, value, name)
    elif isinstance(wanted, dict) and isinstance(value, dict):
        for key in wanted:
            if key in value:
                yield from misses(pattern / key, value[key], f"{name}.{key}")
            else:
                yield (pattern / key).key, f"`{name}` has no `{key}`; it has {listed(value)}"
    elif isinstance(wanted, list) and isinstance(value, list):
        if len(wanted) != len(value):
            yield place, f"`{name}` has {counted(len(value), 'item')}, not {len(wanted)}"
        else:
            for at, item in enumerate(value):
                yield from misses(pattern / at, item, f"{name}[{at}]")
    elif not _equals(pattern, value):
        yield place, f"`{name}` is {shown(value, 200)}, not {shown(wanted, 200)}"


def _equals(pattern: Spot, value: Any) -> bool:
    wanted = pattern.value
    if isinstance(wanted, dict) and isinstance(value, dict):
        return wanted.keys() == value.keys() and all(_equals(pattern / k, value[k]) for k in value)
    if isinstance(wanted, list) and isinstance(value, list):
        return len(wanted) == len(value) and all(map(_equals, items(pattern), value))
    if isinstance(value, str) and isinstance(wanted, int | float):
        return value == written(pattern)
    return bool(wanted == value) and isinstance(wanted, bool) == isinstance(value, bool)


def _check_misses(check: str, spot: Spot, value: Any, name: str) -> Iterator[Miss]:
    if check == "equals":
        if not _equals(spot, value):
            yield spot.place, f"`{name}` is {shown(value, 200)}, not {shown(spot.value, 200)}"
    elif check == "schema":
        for misfit in misfits(value, spot.value):
            yield spot.place, f"`{name}` misses the schema: {misfit}"
    else:
        for part in items(spot):
            if check == "matches":
                if not re.search(written(part), as_text(value)):
                    yield part.place, f"`{name}` does not match `{written(part)}`"
            elif _contains(value, part, check == "not_contains") != (check == "contains"):
                verb = "does not contain" if check == "contains" else "contains"
                yield part.place, f"`{name}` {verb} {shown(part.value, 200)}"


def _contains(value: Any, part: Spot, anywhere: bool) -> bool:
    """`anywhere`: a text also counts inside a list's items."""
    if anywhere and isinstance(part.value, str) and any(part.value in t for t in texts_in(value)):
        return True
    if isinstance(value, list):
        return any(matches(part, item) for item in value)
    return written(part) in as_text(value)
