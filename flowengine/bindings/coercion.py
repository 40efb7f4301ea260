"""A call's arguments as they were meant. The same for every binding, and before any check.

Models send a list or a number as JSON text, and null for what they mean to leave out.
"""

from collections.abc import Collection
from typing import Any

from flowengine.bindings.adapt import items, mapping
from flowengine.bindings.base import Definition
from flowengine.bindings.pin_schemas import applying, of_field, of_item
from flowengine.schemas import pointed_at, schema_errors
from flowengine.values import Json, decode, encode, type_name

_ANY = frozenset(("string", "number", "boolean", "array", "object", "null"))


def as_meant(tool: Definition, arguments: Json, pinned: Collection[str] = ()) -> Json:
    """Pinned arguments stay as they are: a pin that came out null must not become no pin."""
    aliases, root = tool.details.get("aliases", {}), tool.checked_schema
    given = {aliases.get(name, name): value for name, value in arguments.items()}
    pins = {name: arguments[name] for name in pinned if name in arguments}
    try:
        meant: Json = _coerced(given, [root], root) | pins
        if meant == given | pins or not schema_errors(given | pins, root, "any"):
            return given | pins
        decode(encode(meant))  # Text may hide more nesting than a trace can hold.
    except (RecursionError, ValueError):
        return given | pins
    return meant


def _kind(name: Any) -> Any:
    return "number" if name == "integer" else name


def _kinds(schema: Any, root: Json, open_references: tuple[str, ...] = ()) -> frozenset[str]:
    """The JSON types that a schema may admit."""
    if not isinstance(schema, dict):
        return frozenset() if schema is False else _ANY
    kinds = _ANY
    if "type" in schema:
        kinds &= set(map(_kind, items(schema["type"]) or [schema["type"]]))
    if choices := _choices(schema):
        kinds &= {_kind(type_name(choice)) for choice in choices}
    if isinstance(reference := schema.get("$ref"), str) and reference not in open_references:
        target = root if reference == "#" else pointed_at(root, reference)
        kinds &= _kinds(target, root, (*open_references, reference))
    for part in items(schema.get("allOf")):
        kinds &= _kinds(part, root, open_references)
    for keyword in ("anyOf", "oneOf"):
        if options := items(schema.get(keyword)):
            kinds &= {kind for option in options for kind in _kinds(option, root, open_references)}
    return kinds


def _choices(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else items(schema.get("enum"))


def _admitted(schemas: list[Any], root: Json) -> frozenset[str]:
    """The types that any of these schemas names."""
    named = [kinds for schema in schemas if (kinds := _kinds(schema, root)) != _ANY]
    return frozenset().union(*named) or _ANY


def _is_other_variant(schema: Json, value: Json) -> bool:
    """Whether a tag such as `kind: card` rules out this member of a union."""
    for name, about in mapping(schema.get("properties")).items():
        tags = _choices(mapping(about))
        is_tag = isinstance(value.get(name), str) and any(isinstance(tag, str) for tag in tags)
        if is_tag and value[name] not in tags:
            return True
    return False


def _is_optional(name: str, schemas: list[Json]) -> bool:
    declaring = [schema for schema in schemas if name in mapping(schema.get("properties"))]
    return any(name not in items(schema.get("required")) for schema in declaring)


def _from_text(text: str, kinds: frozenset[str]) -> Any:
    try:
        value = decode(text, strict=False)
    except ValueError:
        return text
    return value if value is None or _kind(type_name(value)) in kinds else text


def _coerced(value: Any, schemas: list[Any], root: Json) -> Any:
    if isinstance(value, str) and "string" not in (kinds := _admitted(schemas, root)):
        value = _from_text(value, kinds)
    if not isinstance(value, dict | list):
        return value
    parts = applying(schemas, root)
    if isinstance(value, list):
        return [_coerced(item, of_item(parts, at), root) for at, item in enumerate(value)]
    matching = [part for part in parts if not _is_other_variant(part, value)]
    if any("properties" in part for part in matching):
        parts = matching
    found = {}
    for name, child in value.items():
        own = of_field(parts, name)
        found[name] = _coerced(child, own, root)
        if found[name] is None and "null" not in _admitted(own, root) and _is_optional(name, parts):
            del found[name]
    return found
