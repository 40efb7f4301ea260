"""What a template means, apart from its spacing and quotes."""

import re
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from flowengine.templates.sandbox import ENVIRONMENT
from flowengine.values import texts_in

_READ = re.compile(r"""\b(steps|previous|inputs)\b(?:\s*(?:\.|\[\s*['"])\s*(\w+))?""")
_MARKUP = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)


@lru_cache(maxsize=4096)
def _parsed(text: str) -> nodes.Template | None:
    try:
        return ENVIRONMENT.parse(text) if "{{" in text or "{%" in text else None
    except TemplateSyntaxError:  # It stands under a key that takes no template.
        return None


def meaning(value: Any) -> Any:
    """Equal for two values that are written differently and mean the same."""
    if isinstance(value, dict):
        return {key: meaning(child) for key, child in value.items()}
    if isinstance(value, list):
        return [meaning(child) for child in value]
    if isinstance(value, frozenset):
        return frozenset(map(meaning, value))
    if isinstance(value, bool):  # Python takes it for a number.
        return "boolean", value
    if isinstance(value, str) and (parsed := _parsed(value)):
        return "template", repr(parsed)
    return value


def operands(condition: Any, operator: type[nodes.BinExpr]) -> set[str]:
    """The terms that `and` or `or` joins in a condition."""

    def split(node: nodes.Node) -> set[str]:
        return split(node.left) | split(node.right) if isinstance(node, operator) else {repr(node)}

    parsed = _parsed(condition.strip()) if isinstance(condition, str) else None
    match parsed.body if parsed else None:
        case [nodes.Output(nodes=[expression])]:
            return split(expression)
    return {repr(meaning(condition))}


def reads(value: Any) -> set[tuple[str, str]]:
    """The steps and inputs that its templates name. An empty name stands for any."""
    markup = (found for text in texts_in(value) for found in _MARKUP.findall(text))
    found = (read for text in markup for read in _READ.findall(text))
    return {("inputs" if root == "inputs" else "steps", name) for root, name in found}
