"""Patterns for outputs and arguments.

A scalar is that value, a list has those items, and a mapping has at least those keys, unless all
of its keys are checks such as `contains`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowengine.compiler.schema_files import SchemaFiles
from flowengine.compiler.shapes import ANY, Shape
from flowengine.schemas import invalid_keyword, schema_errors
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files, Place
from flowengine.testing.failures import shown
from flowengine.testing.spec import items, written
from flowengine.text import counted, listed, nearest, suggest
from flowengine.values import as_text, texts_in

CHECKS = ("equals", "contains", "not_contains", "matches", "schema")


def _is_checks(pattern: Any) -> bool:
    return isinstance(pattern, dict) and bool(pattern) and pattern.keys() <= set(CHECKS)


def check_pattern(pattern: YamlNode, shape: Shape, problems: Diagnostics) -> None:
    """Report invalid checks, and patterns that no value of this shape could match."""
    if _is_checks(pattern.value):
        for name, node in pattern.entries():
            _validate_check(name, node, shape, problems)
        return
    if isinstance(pattern.value, list):
        for node in items(pattern):
            check_pattern(node, shape.item, problems)
    for name, node in pattern.entries():
        if (field := shape.field(name)) is not None:
            check_pattern(node, field, problems)
        elif shape.fields and not nearest(name, CHECKS, cutoff=0.8):
            hint = suggest(name, shape.fields, "fields")
            problems.error(node.key, f"unknown field `{name}`", hint)
        elif name not in CHECKS:
            problems.error(node.key, f"unknown check `{name}`", suggest(name, CHECKS, "checks"))
        elif shape.fields:
            message = f"the check `{name}` is mixed with fields"
            problems.error(node.key, message, "put it under the field that it is for")


def _schema(node: YamlNode, problems: Diagnostics) -> Any:
    source = node.place.source
    return SchemaFiles(Files(source.directory or Path.cwd()), problems, (source.name,)).loaded(node)


def _validate_check(name: str, node: YamlNode, shape: Shape, problems: Diagnostics) -> None:
    if name == "schema":
        is_mapping = isinstance(node.value, dict)
        schema = _schema(node, problems)
        if problem := invalid_keyword(schema) if is_mapping else "it is not a mapping":
            problems.error(node.place, f"invalid JSON Schema: {problem}")
    elif name != "equals" and not items(node):
        problems.error(node.key, f"`{name}` is empty, so it checks nothing", "give it some text")
    elif name == "matches":
        for expression in items(node):
            try:
                re.compile(written(expression))
            except (re.error, OverflowError, RecursionError) as error:
                problems.error(expression.place, f"invalid regular expression: {error}")
    elif name != "equals":
        for part in items(node):
            if shape.may_be("array"):
                check_pattern(part, shape.item if shape.kinds else ANY, problems)
            elif isinstance(part.value, dict | list):
                problems.error(part.place, f"`{name}` looks for text here", "put it in quotes")


def matches(pattern: YamlNode, value: Any) -> bool:
    return next(mismatches(pattern, value, ""), None) is None


def mismatches(pattern: YamlNode, value: Any, name: str) -> Iterator[tuple[Place, str]]:
    """Each way in which a value differs from a pattern. Messages call the value `name`."""
    wanted, place = pattern.value, pattern.place
    if _is_checks(wanted):
        for check, node in pattern.entries():
            yield from _failed_check(check, node, value, name)
    elif isinstance(wanted, dict) and isinstance(value, dict):
        for key in wanted:
            if key in value:
                yield from mismatches(pattern / key, value[key], f"{name}.{key}")
            else:
                yield (pattern / key).key, f"`{name}` has no `{key}`; it has {listed(value)}"
    elif isinstance(wanted, list) and isinstance(value, list):
        if len(wanted) != len(value):
            yield place, f"`{name}` has {counted(len(value), 'item')}, not {len(wanted)}"
        else:
            for at, item in enumerate(value):
                yield from mismatches(pattern / at, item, f"{name}[{at}]")
    elif not _equals(pattern, value):
        yield place, f"`{name}` is {shown(value, 200)}, not {shown(wanted, 200)}"


def _equals(pattern: YamlNode, value: Any) -> bool:
    wanted = pattern.value
    if isinstance(wanted, dict) and isinstance(value, dict):
        return wanted.keys() == value.keys() and all(_equals(pattern / k, value[k]) for k in value)
    if isinstance(wanted, list) and isinstance(value, list):
        return len(wanted) == len(value) and all(map(_equals, items(pattern), value))
    if isinstance(value, str) and isinstance(wanted, int | float):
        return value == written(pattern)
    return bool(wanted == value) and isinstance(wanted, bool) == isinstance(value, bool)


def _failed_check(check: str, node: YamlNode, value: Any, name: str) -> Iterator[tuple[Place, str]]:
    if check == "equals":
        if not _equals(node, value):
            yield node.place, f"`{name}` is {shown(value, 200)}, not {shown(node.value, 200)}"
    elif check == "schema":
        problems = Diagnostics()
        schema = _schema(node, problems)
        yield from ((found.place, found.message) for found in problems.sorted())
        for mismatch in schema_errors(value, schema):
            yield node.place, f"`{name}` does not match the schema: {mismatch}"
    else:
        for part in items(node):
            if check == "matches":
                if not re.search(written(part), as_text(value)):
                    yield part.place, f"`{name}` does not match `{written(part)}`"
            elif _contains(value, part, check == "not_contains") != (check == "contains"):
                verb = "does not contain" if check == "contains" else "contains"
                yield part.place, f"`{name}` {verb} {shown(part.value, 200)}"


def _contains(value: Any, part: YamlNode, anywhere: bool) -> bool:
    """`anywhere`: a text also counts inside a list's items."""
    if anywhere and isinstance(part.value, str) and any(part.value in t for t in texts_in(value)):
        return True
    if isinstance(value, list):
        return any(matches(part, item) for item in value)
    return written(part) in as_text(value)
