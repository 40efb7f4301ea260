"""An `output` schema, reduced to what the APIs can enforce while they generate.

The other keywords go into a description, and the answer is checked against the full schema.
"""

import json
import re
from typing import Any

from flowengine.schema_drafts import as_draft_2020
from flowengine.schemas import pointed_at
from flowengine.values import Json, int_if_whole, type_name

_FORMATS = {
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
}  # fmt: skip
_KEPT = ("type", "description", "title", "required", "default")
_BOUNDS = ("minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum")
_MAX_BOUND = 1000  # A grammar spells out each repetition.
_DROPPED = ("$schema", "$id", "$comment", "$defs", "definitions")
_MAX_OPTIONAL, _MAX_UNIONS, _MAX_NODES = 24, 16, 5000


class _Unenforceable(Exception):
    pass


class _Reducer:
    def __init__(self, root: Json, by_grammar: bool) -> None:
        self.root, self.by_grammar = root, by_grammar
        self.optional = self.unions = self.nodes = 0

    def reduce(self, schema: Any, open_references: tuple[str, ...]) -> Json:
        self.nodes += 1
        if not isinstance(schema, dict) or self.nodes > _MAX_NODES:
            raise _Unenforceable
        if "$ref" in schema:
            reference = schema["$ref"]
            target = pointed_at(self.root, reference)
            if reference in open_references or not isinstance(target, dict):
                raise _Unenforceable
            beside = {name: value for name, value in schema.items() if name != "$ref"}
            return self.reduce(target | beside, (*open_references, reference))
        kept: Json = {}
        described: Json = {}
        for name, value in schema.items():
            if name == "properties":
                kept[name] = {key: self.reduce(v, open_references) for key, v in value.items()}
            elif name == "items":
                kept[name] = self.reduce(value, open_references)
            elif name in ("anyOf", "oneOf") and "properties" not in schema:
                kept["anyOf"] = [self.reduce(option, open_references) for option in value]
            elif name in ("allOf", "prefixItems", "patternProperties"):
                raise _Unenforceable
            elif _is_enforced(name, value, self.by_grammar):
                kept[name] = value
            elif name not in _DROPPED and name != "additionalProperties":
                described[name] = value
        self._close(kept, schema)
        if described:
            rules = f"Must also satisfy: {json.dumps(described, ensure_ascii=False)}"
            kept["description"] = f"{kept.get('description', '')} {rules}".strip()
        return _one_type_per_enum(kept)

    def _close(self, kept: Json, schema: Json) -> None:
        if "type" not in kept and "anyOf" not in kept:
            choices = kept.get("enum", [kept["const"]] if "const" in kept else [])
            found = {"object"} if "properties" in kept else set(map(type_name, choices))
            if not found:
                raise _Unenforceable
            kept["type"] = found.pop() if len(found) == 1 else sorted(found)
        kinds = kept.get("type", [])
        self.unions += "anyOf" in kept or (isinstance(kinds, list) and len(kinds) > 1)
        if "array" in kinds and "items" not in kept:
            raise _Unenforceable
        if "object" in kinds:
            # Closing a free-form map would leave the model only `{}` to answer with.
            named, required = set(kept.get("properties", ())), set(kept.get("required", ()))
            extra = schema.get("additionalProperties")
            if extra or required - named or (not named and extra is not False):
                raise _Unenforceable
            kept["additionalProperties"] = False
            self.optional += len(named - required)


def _one_type_per_enum(schema: Json) -> Json:
    """Claude refuses an `enum` beside a list of types, as a nullable one has."""
    if not isinstance(kinds := schema.get("type"), list) or not schema.keys() & {"enum", "const"}:
        return schema
    choices = [schema["const"]] if "const" in schema else schema["enum"]
    options: list[Json] = []
    for kind in kinds:
        names = ("number", "integer") if kind == "number" else (kind,)
        if own := [choice for choice in choices if type_name(int_if_whole(choice)) in names]:
            options.append({"type": kind} if kind == "null" else {"type": kind, "enum": own})
    if not options:
        raise _Unenforceable
    notes = {key: schema[key] for key in ("description", "title", "default") if key in schema}
    return notes | ({"anyOf": options} if options[1:] else options[0])


def _is_enforced(name: str, value: Any, by_grammar: bool) -> bool:
    if by_grammar and name in _BOUNDS:
        return isinstance(value, int) and abs(value) <= _MAX_BOUND
    if name in ("enum", "const"):
        choices = value if name == "enum" else [value]
        return not any(isinstance(choice, dict | list) for choice in choices)
    if name == "pattern":
        return not by_grammar and not re.search(r"\(\?[=!<]|\\[1-9bBk]", value)
    if name == "format":
        return value in _FORMATS
    return name in _KEPT or (name == "minItems" and value in (0, 1))


def enforceable(schema: Json, *, by_grammar: bool = False) -> Json | None:
    """The reduced schema; None if it is recursive, free-form or exceeds the APIs' limits.

    `by_grammar`: for llama.cpp, which can enforce sizes and ranges, but few patterns.
    """
    schema = as_draft_2020(schema)
    reducer = _Reducer(schema, by_grammar)
    try:
        reduced = reducer.reduce(schema, ())
    except _Unenforceable:
        return None
    return reduced if reducer.optional <= _MAX_OPTIONAL and reducer.unions <= _MAX_UNIONS else None
