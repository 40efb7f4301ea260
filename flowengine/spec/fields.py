"""The base class of the file's models, and the value types that several keys share."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from flowengine.values import int_if_whole

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PIECE = r"(\d+(?:\.\d+)?) *(ms|s|m|h|d)"


class Model(BaseModel):
    # Deferred, so that a file pays only for the kinds of step and tool that it uses.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def key(description: str, default: Any = None, **options: Any) -> Any:
    """A key of the file. `default=...` makes it required."""
    return Field(default, description=description, **options)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not re.fullmatch(f"({_PIECE} *)+", text):
        raise ValueError("be a number of seconds, or a duration such as `90s`, `10m` or `2h`")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PIECE, text))


def _as_int(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{1,20}|\d{1,3}(_\d{3}){1,6}", value):
        return int(value)
    return int_if_whole(value)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _json_types(*kinds: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(kinds)})


Count = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_as_int)]
Retries = Annotated[int, Field(ge=0, le=100)]
Duration = Annotated[
    float, Field(gt=0, le=10**9), BeforeValidator(_seconds), _json_types("number", "string")
]
Names = Annotated[list[str], BeforeValidator(as_list), _json_types("array", "string")]
Condition = Annotated[Any, _json_types("string", "boolean")]
_FILE_KEY = {"file": {"type": "string", "description": "A file that holds the text."}}
_PROMPT = {"type": ["string", "object"], "properties": _FILE_KEY, "additionalProperties": False}
Prompt = Annotated[Any, WithJsonSchema({"anyOf": [_PROMPT, {"type": "array", "items": _PROMPT}]})]
_NAME_OR_NAMES = {"type": ["string", "array"], "items": {"type": "string"}}
ModelChoice = Annotated[Any, WithJsonSchema(_NAME_OR_NAMES)]
Imports = Annotated[Any, _json_types("array", "string", "object")]
