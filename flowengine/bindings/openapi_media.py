"""Which of an operation's media types is sent, and which parts of a multipart body are files."""

import re
from typing import Any

from flowengine.bindings.adapt import items, mapping
from flowengine.bindings.openapi_document import Schemas
from flowengine.values import Json

JSON, OCTETS = "application/json", "application/octet-stream"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_JSON_PATCH = "application/json-patch+json"
#: The types that a model can write, best first.
_PREFERRED = (
    JSON,
    r"application/merge-patch\+json",
    r"(?!application/json-patch).*\+json",
    r"(\*|application)/\*",
    FORM,
    MULTIPART,
    re.escape(_JSON_PATCH),
    "text/.*|.*xml.*",
)
_MAX_LEVELS = 5
_TYPING_KEYWORDS = ("type", "properties", "items", "enum", "const", "allOf", "anyOf", "oneOf")


def _essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _combined(schema: Any, schemas: Schemas, keys: tuple[str, ...], depth: int = 0) -> list[Json]:
    """A schema, and those that it holds under `keys`."""
    found = [resolved := schemas.resolved(schema)]
    for key in keys if depth < _MAX_LEVELS else ():
        inner = resolved.get(key)
        for part in [inner] if isinstance(inner, dict) else items(inner):
            found += _combined(part, schemas, keys, depth + 1)
    return found


def _takes_array(media: Any, schemas: Schemas) -> bool:
    parts = _combined(mapping(media).get("schema"), schemas, ("allOf", "anyOf", "oneOf"))
    return any("items" in p or "array" in (p.get("type"), *items(p.get("type"))) for p in parts)


def chosen_type(content: Json, method: str, schemas: Schemas) -> str | None:
    """A key of `content`, or None if a model can write none of them."""
    writable = (kind for p in _PREFERRED for kind in content if re.fullmatch(p, _essence(kind)))
    best = next(writable, None)
    patch = next((kind for kind in content if _essence(kind) == _JSON_PATCH), None)
    # Generators list one schema under every JSON type. In a PATCH, an array is then a JSON Patch.
    if best and patch and method == "PATCH" and _takes_array(content[best], schemas):
        return patch
    return best


def sent_type(kind: str) -> str:
    """The Content-Type for a key of `content`, which may be a range."""
    if "*" not in kind:
        return kind.lower()
    return "text/plain" if _essence(kind).startswith("text/") else JSON


def declared_type(content_type: Any) -> str:
    """The first type in an encoding's `contentType` that is no range, or else nothing."""
    listed = content_type.split(",") if isinstance(content_type, str) else []
    return next((kind.strip() for kind in listed if re.fullmatch(r"[ -)+-~]+/[ -)+-~]+", kind)), "")


def file_types(schema: Any, schemas: Schemas) -> dict[str, str]:
    """The properties that are files or lists of files, each with its default content type."""
    found = {}
    for name, about in schemas.properties(schema).items():
        for part in _combined(about, schemas, ("items", "allOf", "anyOf", "oneOf")):
            is_binary = part.get("format") == "binary" or "contentEncoding" in part
            has_media_type = "contentMediaType" in part and "contentSchema" not in part
            # From OpenAPI 3.1 on, raw bytes are a schema with no type.
            is_raw = not schemas.is_3_0 and part.keys().isdisjoint(_TYPING_KEYWORDS)
            is_object = "additionalProperties" in part or "required" in part
            if is_binary or has_media_type or (is_raw and not is_object):
                found[name] = declared_type(part.get("contentMediaType")) or OCTETS
    return found
