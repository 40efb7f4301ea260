"""JSON Schemas as the fields of a form. Values travel as text, since JavaScript rounds numbers."""

import json
from collections.abc import Mapping
from typing import Any

from flowengine.values import Json, as_text
from flowengine.views.page.content import compact_json

_ABSENT: Any = object()
_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
}
_FORMATS = {"date": "date", "password": "secret"}
_HINTS = {"lines": "One on each line.", "json": "As JSON."}


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def _without_null(schema: Any) -> Json:
    """An optional value is typed in as the value itself."""
    if not isinstance(schema, dict):
        return {}
    others = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(others) == 1 and isinstance(others[0], dict):
        return {**others[0], **schema}
    if isinstance(kinds := schema.get("type"), list) and len({*kinds} - {"null"}) == 1:
        return schema | {"type": next(kind for kind in kinds if kind != "null")}
    return schema


def _is_line(value: Any) -> bool:
    return isinstance(value, str) and value.splitlines() == [value] and bool(value.strip())


def _kind(schema: Json, value: Any) -> str:
    is_given = value is not _ABSENT
    declared = schema.get("type") or (type_of(value) if is_given else None)
    declared = "number" if declared == "integer" else declared
    if "enum" in schema or declared == "boolean":
        return "choice"
    if is_given and type_of(value) != declared:
        return "json"
    if declared == "array":
        items = _without_null(schema.get("items"))
        is_plain = items.get("type") == "string" and (not is_given or all(map(_is_line, value)))
        return "lines" if is_plain else "json"
    is_untyped = schema.keys() <= {"default", "description", "title"} and not is_given
    if declared == "string" or is_untyped:
        return _FORMATS.get(schema.get("format", ""), "text")
    return "number" if declared == "number" else "json"


def _as_typed(kind: str, value: Any) -> str:
    if kind == "lines":
        return "\n".join(value)
    if kind == "json":
        return json.dumps(value, ensure_ascii=False, indent=2)
    return compact_json(value) if kind == "choice" else as_text(value)


def _label(choice: Any) -> str:
    return ("Yes" if choice else "No") if isinstance(choice, bool) else as_text(choice)


def _field(name: str, schema: Any, value: Any, required: bool) -> Json:
    schema, value = _without_null(schema), _ABSENT if value is None else value
    kind = _kind(schema, value)
    ends = {"At least": schema.get("minimum"), "At most": schema.get("maximum")}
    bounds = [f"{words} {bound}." for words, bound in ends.items() if bound is not None]
    hints = [schema.get("description"), _HINTS.get(kind), *bounds]
    field: Json = {"name": name, "kind": kind, "required": required}
    field["hint"] = " ".join(map(str, filter(None, hints)))
    if value is not _ABSENT:
        field["initial"] = _as_typed(kind, value)
    if kind == "choice":
        choices = schema.get("enum", (True, False))
        field["choices"] = [[compact_json(choice), _label(choice)] for choice in choices]
    return field


def input_fields(inputs: Mapping[str, Json]) -> list[Json]:
    return [
        _field(name, schema, schema.get("default"), required="default" not in schema)
        for name, schema in inputs.items()
    ]


def argument_fields(arguments: Json, takes: Json) -> list[Json]:
    """What an approval may change. `takes` has the tool's `schema`, and the `pinned` names."""
    known = takes["schema"].get("properties", {})
    return [
        _field(name, known.get(name), arguments.get(name), required=False)
        for name in dict.fromkeys([*arguments, *known])
        if name not in takes["pinned"]
    ]
