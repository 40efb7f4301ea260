"""Checking values against JSON Schema. No reference is ever fetched."""

from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from flowengine.text import one_line
from flowengine.values import Json, decode, encode

if TYPE_CHECKING:
    import jsonschema_rs

_MAX_ERRORS = 20
_FORMAT_HINTS = {'"date"': "; write YYYY-MM-DD", '"date-time"': "; write YYYY-MM-DDThh:mm:ssZ"}


class SchemaError(NamedTuple):
    path: tuple[str | int, ...]
    message: str

    def __str__(self) -> str:
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return f"{where.lstrip('.')}: {self.message}" if where else self.message


@lru_cache(maxsize=512)
def _validator(schema: bytes) -> "jsonschema_rs.Validator":
    import jsonschema_rs

    return jsonschema_rs.validator_for(decode(schema), validate_formats=True, offline=True)


def _brief(message: str) -> str:
    """A message opens with the whole value and ends with the cause, so cut the middle."""
    message += _FORMAT_HINTS.get(message.rpartition(" is not a ")[2], "")
    return message if len(message) <= 300 else f"{one_line(message, 120)} {message[-160:]}"


def schema_errors(value: Any, schema: Json) -> list[SchemaError]:
    validator = _validator(encode(schema))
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
        _validator(encode(schema))
    except ValueError as error:
        message = getattr(error, "message", str(error))
        return SchemaError(tuple(getattr(error, "instance_path", ())), _brief(message))
    return None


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
