"""A template's syntax tree, and the place in the file of each piece of it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from flowengine.compiler.conditions import dotted
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Place
from flowengine.templates import Template, sandbox

_MAX_DEPTH = 60
_OPENER = r"\{[{%#]"


def _depth(node: nodes.Node) -> int:
    return 1 + max(map(_depth, node.iter_child_nodes()), default=0)


@lru_cache(maxsize=20_000)
def _parse(source: str) -> nodes.Template | TemplateSyntaxError:
    try:
        tree = sandbox.ENVIRONMENT.parse(source)
        if _depth(tree) <= _MAX_DEPTH:
            return tree
    except TemplateSyntaxError as error:
        return error
    except (RecursionError, ValueError):
        pass
    return TemplateSyntaxError(f"it is nested deeper than the limit of {_MAX_DEPTH}", 1)


def locate(template: Template, line: int, pattern: str) -> Place:
    """The first match inside markup, from this line of the template on."""
    source = template.source
    start = sum(len(text) + 1 for text in source.split("\n")[: line - 1])
    matches = list(re.finditer(pattern, source))
    for number, found in enumerate(matches):
        opened = max(source.rfind(mark, 0, found.end()) for mark in ("{{", "{%", "{#"))
        closed = max(source.rfind(mark, 0, found.start()) for mark in ("}}", "%}", "#}"))
        if found.start() >= start and opened > closed:
            return template.place.find(pattern, number)
    return template.place.find(pattern, len(matches))


def word(name: object) -> str:
    return rf"(?<!\w){re.escape(str(name))}(?!\w)"


def syntax_tree(template: Template, problems: Diagnostics) -> nodes.Template | None:
    parsed = _parse(template.source)
    if isinstance(parsed, nodes.Template):
        return parsed
    problems.error(
        locate(template, parsed.lineno, _OPENER),
        f"this template is malformed: {str(parsed.message).rstrip('.')}",
        "close each `{{` with `}}`; to keep braces as text, wrap them in {% raw %}…{% endraw %}",
    )
    return None


def _paths(source: str) -> Iterator[tuple[list[Any], int]]:
    """Each dotted path in a template, and each of its prefixes, with its line."""
    if isinstance(parsed := _parse(source), nodes.Template):
        yield from ((dotted(node), node.lineno) for node in parsed.find_all(nodes.Expr))


def inputs_read(source: str) -> set[str] | None:
    """The inputs that a template names; None if it may read any."""
    paths = [path for path, _ in _paths(source) if path[:1] == ["inputs"]]
    named = [path[1] for path in paths if len(path) == 2 and isinstance(path[1], str)]
    return set(named) if len(named) == paths.count(["inputs"]) else None


def variables_read(source: str) -> set[str]:
    """Such as `item`, `inputs` and `inputs.city`."""
    return {".".join(map(str, path)) for path, _ in _paths(source) if 0 < len(path) <= 2}


def steps_read(template: Template) -> dict[str, int]:
    """The steps that a template names, each with a line of the template that does."""
    reads = [(path[1], line) for path, line in _paths(template.source) if path[:-1] == ["steps"]]
    return {name: line for name, line in reads if isinstance(name, str)}
