"""The spellings of older JSON Schema drafts and of OpenAPI 3.0, rewritten as draft 2020-12."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from flowengine.values import Json

Path = tuple[str | int, ...]

_ONE = (
    "items", "additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties",
    "not", "if", "then", "else", "contains", "propertyNames", "contentSchema",
)  # fmt: skip
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
_MAPS = (
    "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions",
)  # fmt: skip
_CURRENT = "https://json-schema.org/draft/2020-12/schema"


def map_subschemas(schema: Json, change: Callable[[Any, Path], Any]) -> Json:
    """A copy in which `change` has replaced each direct subschema, given it and its path."""
    found = dict(schema)
    for keyword, value in schema.items():
        if keyword in _LISTS and isinstance(value, list):
            found[keyword] = [change(child, (keyword, at)) for at, child in enumerate(value)]
        elif keyword in _MAPS and isinstance(value, dict):
            found[keyword] = {key: change(child, (keyword, key)) for key, child in value.items()}
        elif keyword in _ONE:
            found[keyword] = change(value, (keyword,))
    return found


def _pointer(path: Path) -> str:
    return "".join("/" + quote(str(k).replace("~", "~0").replace("/", "~1"), "$") for k in path)


def embedded(schema: Json, path: Path) -> Json:
    """The schema as it must be written at `path` inside another, for its references to hold."""

    def rebased(part: Any, _: Path = ()) -> Any:
        if not isinstance(part, dict) or "$id" in part:  # An `$id` has its own references.
            return part
        found = map_subschemas(part, rebased)
        if isinstance(reference := part.get("$ref"), str) and re.match("#(/|$)", reference):
            found["$ref"] = f"#{_pointer(path)}{reference[1:]}"
        return found

    current = as_draft_2020(schema).items()
    return dict(rebased({key: value for key, value in current if key not in ("$id", "$schema")}))


def as_draft_2020(schema: Json) -> Json:
    """A schema that is already in that draft comes back equal."""

    def convert(part: Any, root: Json) -> Any:
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("$id"), str) and not part["$id"].startswith("#"):
            root = part
        found = map_subschemas(_with_required(part), lambda child, _: convert(child, root))
        if isinstance(reference := found.get("$ref"), str) and reference.startswith("#/"):
            found["$ref"] = _moved_reference(reference, root)
        found = {_new_keyword(keyword, part): value for keyword, value in found.items()}
        for rewrite in (_identifiers, _leftovers, _bounds, _dependencies, _nullable):
            rewrite(found)
        return found

    current: Json = convert(schema, schema)
    return current


def _new_keyword(keyword: str, schema: Json) -> str:
    if isinstance(schema.get("items"), list) and "prefixItems" not in schema:
        keyword = {"items": "prefixItems", "additionalItems": "items"}.get(keyword, keyword)
    new = {"definitions": "$defs", "$recursiveRef": "$ref"}.get(keyword)
    return new if new and new not in schema else keyword


def _moved_reference(reference: str, root: Json) -> str:
    """A pointer leads through keywords, which may get new names."""
    steps = reference.split("/")
    here: Any = root
    is_schema = True
    for at, step in enumerate(steps[1:], 1):
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(here, list) and key.isdecimal() and int(key) < len(here):
            here, is_schema = here[int(key)], True
        elif isinstance(here, dict) and key in here:
            if is_schema and (new := _new_keyword(key, here)) != key:
                steps[at] = new
            here, is_schema = here[key], not is_schema or key in _ONE
        else:
            return reference
    return "/".join(steps)


def _with_required(schema: Json) -> Json:
    """Draft 3, and many a server, writes `required: true` in the property itself."""
    properties, required = schema.get("properties"), schema.get("required")
    if not isinstance(properties, dict):
        return schema
    flagged = [
        name
        for name, about in properties.items()
        if isinstance(about, dict) and about.get("required") is True
    ]
    listed = required if isinstance(required, list) else []
    added = [name for name in flagged if name not in listed]
    return schema | {"required": listed + added} if added else schema


def _identifiers(schema: Json) -> None:
    if isinstance(draft := schema.get("$schema"), str) and draft != _CURRENT:
        del schema["$schema"]
    for keyword in ("id", "$id"):
        name = schema.get(keyword)
        if isinstance(name, str) and (keyword == "id" or name.startswith("#")):
            del schema[keyword]
            if re.fullmatch(r"#[A-Za-z_][\w.-]*", name):
                schema["$anchor"] = name[1:]


def _leftovers(schema: Json) -> None:
    schema.pop("additionalItems", None)  # It means nothing beside anything but a tuple.
    schema.pop("$recursiveAnchor", None)
    if schema.get("prefixItems") == []:
        del schema["prefixItems"]
    if isinstance(schema.get("required"), bool):
        del schema["required"]


def _bounds(schema: Json) -> None:
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _dependencies(schema: Json) -> None:
    if not isinstance(schema.get("dependencies"), dict):
        return
    for name, needed in schema.pop("dependencies").items():
        keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
        if isinstance(others := schema.get(keyword, {}), dict):
            schema[keyword] = others | {name: needed}


def _nullable(schema: Json) -> None:
    if not isinstance(schema.get("nullable"), bool) or not schema.pop("nullable"):
        return
    kinds = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
    if isinstance(kinds, list) and "null" not in kinds:
        schema["type"] = [*kinds, "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    combined = [key for key in ("$ref", "allOf", "anyOf", "oneOf", "const") if key in schema]
    if combined:
        schema["anyOf"] = [{key: schema.pop(key) for key in combined}, {"type": "null"}]
