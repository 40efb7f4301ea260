"""A function's annotations and docstring as a schema, and JSON as its arguments."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from decimal import Decimal
from functools import partial
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from flowengine.bindings.base import IDEMPOTENCY_KEY
from flowengine.bindings.python_import import Unusable
from flowengine.bindings.typed_dicts import readable
from flowengine.values import Json, decode, encode

_PLAIN_RETURNS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def _unknown(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # such as sqlite3.Row
        return {key: value[key] for key in value.keys()}  # noqa: SIM118
    has_own_text = str(value) != object.__repr__(value)
    return str(value) if has_own_text else getattr(value, "__dict__", type(value).__name__)


def jsonable(value: Any) -> Any:
    """Whatever a tool returns, as a JSON value."""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="replace").decode()
    try:
        return decode(to_json(value, fallback=_unknown, inf_nan_mode="null", by_alias=True))
    except ValueError:  # It holds itself, or bytes that are no text.
        return repr(value)


def with_numbers(value: Any) -> Any:
    """With a float for each Decimal: JSON would hold it as text, which no condition compares."""
    if isinstance(value, BaseModel):
        value = value.model_dump(by_alias=True, warnings=False)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: with_numbers(child) for key, child in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [with_numbers(child) for child in value]
    return float(value) if isinstance(value, Decimal) else value


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


class Signature:
    class Misfit(Exception):
        def __init__(self, faults: list[str]) -> None:
            self.faults = faults

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            signature = inspect.signature(function, eval_str=True)
        except Exception as error:
            mend = "import every type that its annotations name, outside `if TYPE_CHECKING`"
            raise Unusable(f"cannot read the function's annotations: {error}", mend) from None
        documented = function.func if isinstance(function, partial) else function
        docstring = docstring_parser.parse(inspect.getdoc(documented) or "")
        self.description = (docstring.description or "").strip()
        everything = signature.parameters.values()
        self._parameters = [
            p for p in everything if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        self._open = any(p.kind is p.VAR_KEYWORD for p in everything)
        notes = {entry.arg_name: entry.description for entry in docstring.params}
        # Fields are numbered, since a parameter may be named `json`, `schema` or `_id`.
        self._names = {
            f"p{number}": parameter.name
            for number, parameter in enumerate(self._parameters)
            if parameter.name != IDEMPOTENCY_KEY
        }
        try:
            fields = {
                field: _field(signature.parameters[name], notes.get(name))
                for field, name in self._names.items()
            }
            config = ConfigDict(extra="allow" if self._open else "forbid")
            self._model = create_model("Arguments", __config__=config, **fields)
            self.input_schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except Exception as error:
            cause = str(error).partition(". ")[0]
            mend = "use JSON types, enums, dates, dataclasses or pydantic models"
            raise Unusable(f"a parameter's type has no JSON form: {cause}", mend) from None
        self.input_schema.pop("title", None)
        self.output_schema = _output_schema(signature.return_annotation)

    def typed(self, arguments: Json) -> Json:
        """The arguments as their annotated types. Raises Misfit."""
        try:
            parsed = self._model.model_validate_json(encode(arguments))
        except ValidationError as error:
            raise self.Misfit([self._fault(found) for found in error.errors()[:20]]) from None
        except Exception as error:  # from a validator of the tool's own
            raise self.Misfit([f"{type(error).__name__}: {error}"]) from None
        named = {name: getattr(parsed, field) for field, name in self._names.items()}
        extra = parsed.model_extra or {}
        return named | {name: value for name, value in extra.items() if name != IDEMPOTENCY_KEY}

    def _fault(self, error: Any) -> str:
        where = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            return f"`{where}` is no parameter"
        return (
            f"`{where}` is required" if error["type"] == "missing" else f"`{where}`: {error['msg']}"
        )

    def bound(self, typed: Json, key: str) -> Callable[[], Any]:
        named = dict(typed)
        if any(parameter.name == IDEMPOTENCY_KEY for parameter in self._parameters):
            named[IDEMPOTENCY_KEY] = key
        leading = [named.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        return partial(self._function, *leading, **named)


def _field(parameter: inspect.Parameter, note: str | None) -> Any:
    annotation = Any if parameter.annotation is parameter.empty else readable(parameter.annotation)
    extras = getattr(annotation, "__metadata__", ())
    note = note or next((extra for extra in extras if isinstance(extra, str)), None)
    described: Json = {"description": " ".join(note.split())} if note else {}
    named = Field(alias=parameter.name, **described)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[annotation, parameter.default, named]
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[annotation, named], default


def _output_schema(annotation: Any) -> Json:
    if annotation is inspect.Signature.empty:
        return {}
    if isinstance(annotation, type) and annotation in _PLAIN_RETURNS:
        return {"type": _PLAIN_RETURNS[annotation]}
    try:
        adapter = TypeAdapter(readable(annotation))
        return adapter.json_schema(mode="serialization", schema_generator=_WithoutTitles)
    except Exception:  # Any type may be returned; one with no schema is just not checked.
        return {}
