"""The base of every model of a file, and the kinds of value that several keys take."""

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


def _whole(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d{1,20}|\d{1,3}(_\d{3}){1,6}", value):
        return int(value)
    return int_if_whole(value)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _either(*kinds: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(kinds)})


Count = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_whole)]
Duration = Annotated[
    float, Field(gt=0, le=10**9), BeforeValidator(_seconds), _either("number", "string")
]
Names = Annotated[list[str], BeforeValidator(_listed), _either("array", "string")]
Condition = Annotated[Any, _either("string", "boolean")]
Prompt = Annotated[
    Any,
    WithJsonSchema(
        {
            "type": ["string", "object"],
            "properties": {
                "file": {"type": "string", "description": "A file that holds the text."}
            },
            "additionalProperties": False,
        }
    ),
]
