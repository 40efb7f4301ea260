"""Checking values against JSON Schema. No reference is ever fetched."""

import re
from collections.abc import Callable
from datetime import datetime, time
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

from flowengine.schema_drafts import as_draft_2020
from flowengine.text import one_line
from flowengine.values import Json, decode, encode

if TYPE_CHECKING:
    import jsonschema_rs

_MAX_ERRORS = 20
_FORMAT_HINTS = {'"date"': "; write YYYY-MM-DD", '"date-time"': "; write YYYY-MM-DDThh:mm:ssZ"}

#: How a time may be spelled. JSON Schema asks for RFC 3339, which many an API does not use.
TimeSpelling = Literal["rfc3339", "iso8601", "any"]


class SchemaError(NamedTuple):
    path: tuple[str | int, ...]
    message: str

    def __str__(self) -> str:
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return f"{where.lstrip('.')}: {self.message}" if where else self.message


def _is_read_by(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def is_read(text: str) -> bool:
        try:
            parse(text.upper())
        except ValueError:
            return False
        return ":" in text

    return is_read


def _has_digit(text: str) -> bool:
    return bool(re.search(r"\d", text))


_TIME_FORMATS: dict[TimeSpelling, dict[str, Callable[[str], bool]]] = {
    "rfc3339": {},
    "iso8601": {
        "date-time": _is_read_by(datetime.fromisoformat),
        "time": _is_read_by(time.fromisoformat),
    },
    "any": dict.fromkeys(("date-time", "date", "time", "duration"), _has_digit),
}


@lru_cache(maxsize=512)
def _validator(schema: bytes, times: TimeSpelling) -> "jsonschema_rs.Validator":
    import jsonschema_rs

    current, formats = as_draft_2020(decode(schema)), _TIME_FORMATS[times]
    return jsonschema_rs.validator_for(
        current, formats=formats, validate_formats=True, offline=True
    )


def _brief(message: str) -> str:
    """A message opens with the whole value and ends with the cause, so cut the middle."""
    message += _FORMAT_HINTS.get(message.rpartition(" is not a ")[2], "")
    return message if len(message) <= 300 else f"{one_line(message, 120)} {message[-160:]}"


def schema_errors(value: Any, schema: Json, times: TimeSpelling = "rfc3339") -> list[SchemaError]:
    validator = _validator(encode(schema), times)
    try:
        errors = islice(validator.iter_errors(value), _MAX_ERRORS)
        return [SchemaError(tuple(error.instance_path), _brief(error.message)) for error in errors]
    except ValueError as error:
        return [SchemaError((), str(error))]


def pointed_at(root: Any, reference: str) -> Any:
    """Resolve a JSON Pointer such as `#/a/b`. None if it has no target."""
    if not reference.startswith("#/"):
        return None
    for key in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = root[int(key)] if key.isdecimal() and int(key) < len(root) else None
        elif isinstance(root, dict):
            root = root.get(key.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return root


def invalid_keyword(schema: Json) -> SchemaError | None:
    """The error that makes `schema` an invalid JSON Schema, if any."""
    try:
        _validator(encode(schema), "rfc3339")
    except ValueError as error:
        message = getattr(error, "message", str(error))
        return SchemaError(tuple(getattr(error, "instance_path", ())), _brief(message))
    return None


def with_renamed(schema: Json, names: dict[str, str]) -> Json:
    """The schema with other names for some of its properties."""
    if not names:
        return schema
    properties = {names.get(name, name): about for name, about in schema["properties"].items()}
    required = [names.get(name, name) for name in schema.get("required", ())]
    return {**schema, "properties": properties, "required": required}


def without_pinned(schema: Json, pinned: Json) -> Json:
    """The schema as the model, or a `call` step, sees it."""
    if not pinned:
        return schema
    properties = schema.get("properties", {})
    return {
        **schema,
        "properties": {name: value for name, value in properties.items() if name not in pinned},
        "required": [name for name in schema.get("required", ()) if name not in pinned],
    }
