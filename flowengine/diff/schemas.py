"""Whether a JSON Schema admits a value that it refused before. In doubt, it does."""

from typing import Any

from flowengine.diff.expressions import meaning
from flowengine.schema_drafts import as_draft_2020, map_subschemas
from flowengine.values import Json, as_text, type_name

_NOTES = ("description", "title", "examples", "example", "deprecated", "$comment", "$schema")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UNORDERED = ("required", "enum", "type")
#: Adding one of these changes what the keywords beside it apply to.
_SHIFTING = ("patternProperties", "prefixItems", "default")


def in_order(schema: Any) -> Any:
    """With the lists sorted whose order means nothing."""
    if not isinstance(schema, dict):
        return schema
    found = map_subschemas(schema, lambda child, _: in_order(child))
    lists = (key for key in _UNORDERED if isinstance(found.get(key), list))
    return found | {key: sorted(found[key], key=as_text) for key in lists}


def _constraints(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    found = map_subschemas(schema, lambda child, _: _constraints(child))
    found = {k: v for k, v in found.items() if k not in _NOTES and not k.startswith("x-")}
    if "const" in found and "enum" not in found:
        found["enum"] = [found.pop("const")]
    return found


def is_looser(old: Any, new: Any) -> bool:
    old, new = (_constraints(as_draft_2020(schema or {})) for schema in (old, new))
    # Under these, a definition that admits less can make the whole admit more.
    is_negated = any(f'"{word}":' in as_text(new) for word in ("not", "oneOf", "if"))
    if is_negated and old and meaning(old.get("$defs")) != meaning(new.get("$defs")):
        return True
    return _is_looser(old, new)


def _is_looser(old: Any, new: Any) -> bool:
    if old in (None, True, {}) or new is False or meaning(old) == meaning(new):
        return False
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return True
    if any(key in new and key not in old for key in _SHIFTING):
        return True
    changed = (key for key in old if meaning(old[key]) != meaning(new.get(key, ...)))
    return _has_looser_field(old, new) or any(_loosens(key, old, new) for key in changed)


def _has_looser_field(old: Json, new: Json) -> bool:
    before, after = old.get("properties", {}), new.get("properties", {})
    other_before, other_after = (s.get("additionalProperties", True) for s in (old, new))
    if old.get("unevaluatedProperties", True) is not True and after.keys() - before.keys():
        return True
    return any(
        _is_looser(before.get(name, other_before), after.get(name, other_after))
        for name in before.keys() | after.keys()
    )


def _types(schema: Json) -> set[str]:
    given = schema.get("type", [type_name(value) for value in schema.get("enum", ())] or "any")
    return {given} if isinstance(given, str) else set(given)


def _loosens(key: str, old: Json, new: Json) -> bool:
    before, after = old[key], new.get(key)
    if key == "properties":
        return False
    if key == "type":
        known = _types(old)
        return bool(_types(new) - known - ({"integer"} if "number" in known else set()))
    if key == "default":
        return key in new
    if key == "required":
        is_closed = new.get("additionalProperties") is False
        lost = set(before) - set(after or ())
        return any(name in new.get("properties", {}) or not is_closed for name in lost)
    if key in ("items", "additionalProperties", "propertyNames"):
        return _is_looser(before, True if after is None else after)
    if key == "$defs":
        kept = before.keys() & new.get(key, {})
        return any(_is_looser(before[name], new[key][name]) for name in kept)
    if key == "uniqueItems":
        return bool(before)
    if after is None:
        return True
    if key == "enum":
        return any(meaning(value) not in meaning(before) for value in after)
    if key == "anyOf":
        return any(all(_is_looser(one, option) for one in before) for option in after)
    if key == "allOf":
        return any(all(_is_looser(one, option) for option in after) for one in before)
    if key in _UPPER:
        return bool(after > before)
    return bool(after < before) if key in _LOWER else True
