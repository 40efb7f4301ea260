"""Finds pinned names in the schema of an MCP or OpenAPI tool, and removes them from it."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from flowengine.bindings.adapt import items, mapping
from flowengine.schemas import invalid_keyword, pointed_at, schema_errors
from flowengine.values import Json

_ONE = (
    "items", "additionalItems", "additionalProperties", "unevaluatedProperties", "then", "else",
    "contains", "contentSchema",
)  # fmt: skip
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_DEFINITIONS = ("$defs", "definitions")
_MAPS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_SCALARS = ("string", "number", "integer", "boolean", "null")


def field_of(key: str) -> str:
    """`order[id]`, `order.id` and `id[0]` all spell the field `id`, as in a form or a query."""
    words = [word for word in re.split(r"[\[\].]", key) if word and not word.isdecimal()]
    return words[-1] if words else key


def pin_of(key: str, names: Collection[str]) -> str | None:
    """The pinned name that a key stands for."""
    return next((spelling for spelling in (key, field_of(key)) if spelling in names), None)


def _subschemas(schema: Any) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    children = [schema.get(keyword) for keyword in _ONE]
    children += [child for keyword in _LISTS for child in items(schema.get(keyword))]
    children += [child for keyword in _MAPS for child in mapping(schema.get(keyword)).values()]
    for child in children:
        yield from _subschemas(child)


def field_names(schema: Json) -> list[str]:
    """The names of the fields at every depth."""
    keys = [key for part in _subschemas(schema) for key in mapping(part.get("properties"))]
    return list(dict.fromkeys([*keys, *map(field_of, keys)]))


def may_hold_object(schema: Any, root: Json) -> bool:
    for part in applying([schema], root):
        kinds = items(part.get("type")) or [part.get("type")]
        is_combined = not part.keys().isdisjoint(("$ref", "allOf", "anyOf", "oneOf"))
        if is_combined and "type" not in part:
            continue  # Its parts are checked in their own turn.
        if kinds == ["array"] and mapping(part.get("items")).get("type") in _SCALARS:
            continue
        is_encoded = "contentMediaType" in part or "contentSchema" in part
        if is_encoded or any(kind not in _SCALARS for kind in kinds):
            return True
    return schema is True


def without_pins(schema: Any, names: Collection[str], *, hide: bool) -> Any:
    """A copy that requires no pinned field. Each is removed if `hide`, or else unconstrained."""
    if not isinstance(schema, dict):
        return schema
    found = dict(schema)
    for keyword, value in schema.items():
        if keyword in _LISTS and isinstance(value, list):
            found[keyword] = [without_pins(child, names, hide=hide) for child in value]
        elif keyword in _MAPS and isinstance(value, dict):
            found[keyword] = {key: without_pins(v, names, hide=hide) for key, v in value.items()}
        elif keyword in _ONE:
            found[keyword] = without_pins(value, names, hide=hide)
    for key in mapping(schema.get("properties")):
        if pin_of(key, names) is None:
            continue
        if hide:
            del found["properties"][key]
        else:
            found["properties"][key] = {}
    if required := items(schema.get("required")):
        found["required"] = [key for key in required if pin_of(key, names) is None]
    if "oneOf" in found and "anyOf" not in found and found["oneOf"] != schema["oneOf"]:
        found["anyOf"] = found.pop("oneOf")  # The pinned field may be what told them apart.
    return found


def _fits(value: Any, option: Any, root: Json) -> bool:
    alone = {keyword: root[keyword] for keyword in ("$schema", *_DEFINITIONS) if keyword in root}
    alone["allOf"] = [option]
    return invalid_keyword(alone) is not None or not schema_errors(value, alone, "any")


def applying(schemas: list[Any], root: Json, value: Any = None) -> list[Json]:
    """These schemas and all that they combine. With a value, only the alternatives that it fits."""
    found: dict[int, Json] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = schema
        if isinstance(reference := schema.get("$ref"), str):
            waiting.append(root if reference == "#" else pointed_at(root, reference))
        waiting += items(schema.get("allOf"))
        for option in (*items(schema.get("anyOf")), *items(schema.get("oneOf"))):
            if value is None or _fits(value, option, root):
                waiting.append(option)
        if value is not None and "if" in schema:
            waiting.append(schema.get("then" if _fits(value, schema["if"], root) else "else"))
    return list(found.values())


def fields(schemas: list[Json]) -> list[str]:
    return [key for schema in schemas for key in mapping(schema.get("properties"))]


def of_field(schemas: list[Json], key: str) -> list[Any]:
    found = []
    for schema in schemas:
        patterns = mapping(schema.get("patternProperties")).items()
        own = [child for pattern, child in patterns if _matches(pattern, key)]
        if key in mapping(schema.get("properties")):
            own.append(schema["properties"][key])
        found += own or [schema.get("additionalProperties")]
    return found


def _matches(pattern: str, key: str) -> bool:
    """Uses the validator, whose regular expressions differ from Python's."""
    schema = {"pattern": pattern}
    return invalid_keyword(schema) is None and not schema_errors(key, schema)


def of_item(schemas: list[Json], at: int) -> list[Any]:
    found = []
    for schema in schemas:
        first = items(schema.get("prefixItems")) or items(schema.get("items"))
        if at < len(first):
            found.append(first[at])
        else:
            found += [schema.get("items"), schema.get("additionalItems")]
    return found
