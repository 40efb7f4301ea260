"""A value written in one of OpenAPI's parameter styles."""

from collections.abc import Iterator
from typing import Any

from flowengine.values import Json, as_text, encode

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def style_parts(value: Any, sent: Json) -> list[str]:
    """A value's parts in OpenAPI's `simple` style."""
    if sent.get("style") == "json":
        return [encode(value).decode()]
    if isinstance(value, dict):
        pairs = [(name, as_text(child)) for name, child in value.items()]
        if sent.get("explode"):
            return [f"{name}={text}" for name, text in pairs]
        return [text for pair in pairs for text in pair]
    return [as_text(item) for item in (value if isinstance(value, list) else [value])]


def _deep_pairs(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield name, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _deep_pairs(f"{name}[{key}]", child)


def style_pairs(value: Any, sent: Json) -> list[tuple[str, Any]]:
    """A value's name-value pairs in a query or a form."""
    name, style = sent["name"], sent.get("style", "form")
    if style == "deepObject":
        return list(_deep_pairs(name, value))
    if style == "json" or not sent.get("explode", style == "form"):
        return [(name, _SEPARATORS.get(style, ",").join(style_parts(value, sent)))]
    if isinstance(value, dict):
        return list(value.items())
    return [(name, item) for item in (value if isinstance(value, list) else [value])]
