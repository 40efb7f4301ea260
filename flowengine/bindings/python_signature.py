"""A function's annotations and docstring as a schema, and JSON as its arguments."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import docstring_parser
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from flowengine.bindings.adapt import join_paragraphs
from flowengine.bindings.base import IDEMPOTENCY_KEY, Definition, bad_arguments
from flowengine.bindings.python_annotations import Annotations, Unimportable
from flowengine.bindings.python_callables import VARIADIC, declared, hides_signature
from flowengine.bindings.python_import import Unusable
from flowengine.bindings.typed_dicts import backport
from flowengine.context import Context
from flowengine.schema_drafts import map_subschemas
from flowengine.spec.plugins import without_plugins
from flowengine.values import Json, encode

_PLAIN_RETURNS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_SECTION = re.compile(
    r"^(?:Arg(?:ument)?s|Param(?:eter)?s|Raises|Except(?:ions)?|Attributes|Examples?|Returns|Yields)"
    r":[ \t]*\n(?:[ \t].*\n|\n)*",
    re.MULTILINE,
)


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        found = declared(function)
        self._bound, written = found.bound, found.docstring
        self.is_generator = inspect.isgeneratorfunction(found.function)
        #: Each is a message and a hint.
        self.warnings: list[tuple[str, str]] = []
        if hides_signature(found):
            message = "the function names no parameter, so a model cannot tell what to pass"
            hint = "if a decorator hides them, put `@functools.wraps(function)` on its wrapper"
            self.warnings.append((message, hint))
        annotations = Annotations(found.function)
        docstring = docstring_parser.parse(written)
        self.description = (docstring.description or "").strip()
        if docstring.style is docstring_parser.DocstringStyle.GOOGLE:
            # The parser drops whatever follows its first section, such as a warning.
            after = _SECTION.split(f"{written}\n")[1:]
            self.description = join_paragraphs(self.description, *after)
        parameters = found.signature.parameters
        self._parameters = [p for p in parameters.values() if p.kind not in VARIADIC]
        takes_kwargs = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        notes = {entry.arg_name: entry.description for entry in docstring.params}
        self.context_names = [
            p.name for p in self._parameters if annotations.is_context(p.annotation)
        ]
        self._hidden = {IDEMPOTENCY_KEY, *self.context_names}
        # Fields are numbered, since a parameter may be named `json`, `schema` or `_id`.
        self._names = {
            f"p{number}": parameter.name
            for number, parameter in enumerate(self._parameters)
            if parameter.name not in self._hidden
        }
        typed = {
            name: self._resolved(parameters[name], annotations) for name in self._names.values()
        }
        try:
            fields = {
                field: _field(typed[name], notes.get(name)) for field, name in self._names.items()
            }
            config = ConfigDict(extra="allow" if takes_kwargs else "forbid", allow_inf_nan=False)
            with without_plugins():
                self._model = create_model("Arguments", __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except Exception as error:
            cause = str(error).partition(". ")[0]
            hint = "use JSON types, enums, dates, dataclasses or pydantic models"
            raise Unusable(f"a parameter's type has no JSON form: {cause}", hint) from None
        self.input_schema: Json = _finite(schema)
        self.input_schema.pop("title", None)
        self.output_schema = _output_schema(
            annotations.of_result(found.signature.return_annotation)
        )

    def _resolved(
        self, parameter: inspect.Parameter, annotations: Annotations
    ) -> inspect.Parameter:
        try:
            return parameter.replace(annotation=annotations.of_parameter(parameter.annotation))
        except Unimportable as error:
            message = f"`{parameter.name}` takes any JSON value, since {error}"
            self.warnings.append((message, "give it a type that can be imported at run time"))
            return parameter.replace(annotation=Any)
        except Exception as error:
            hint = "import every type that its annotations name"
            raise Unusable(f"cannot read the function's annotations: {error}", hint) from None

    def typed(self, tool: Definition, arguments: Json) -> Json:
        """The arguments as their annotated types. Raises ToolError."""
        try:
            parsed = self._model.model_validate_json(encode(arguments))
        except ValidationError as error:
            raise bad_arguments(tool, [_problem(found) for found in error.errors()[:20]]) from None
        except Exception as error:  # from a validator of the tool's own
            raise bad_arguments(tool, [f"{type(error).__name__}: {error}"]) from None
        named = {name: getattr(parsed, field) for field, name in self._names.items()}
        if not (extra := parsed.model_extra):
            return named
        if overridden := sorted(self._bound & extra.keys()):
            raise bad_arguments(tool, [f"`{name}` is no parameter" for name in overridden])
        return named | {name: value for name, value in extra.items() if name not in self._hidden}

    def bound(self, typed: Json, context: Context) -> Callable[[], Any]:
        named = typed | dict.fromkeys(self.context_names, context)
        if any(parameter.name == IDEMPOTENCY_KEY for parameter in self._parameters):
            named[IDEMPOTENCY_KEY] = context.idempotency_key
        leading = [named.pop(p.name) for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        return partial(self._function, *leading, **named)


def _problem(error: Any) -> str:
    where = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"`{where}` is no parameter"
    return f"`{where}` is required" if error["type"] == "missing" else f"`{where}`: {error['msg']}"


def _finite(schema: Any, _: object = None) -> Any:
    """Without the keywords that JSON cannot hold, such as a default or a bound of infinity."""
    if not isinstance(schema, dict):
        return schema
    found = {}
    for keyword, value in map_subschemas(schema, _finite).items():
        with suppress(ValueError):
            encode(value)
            found[keyword] = value
    return found


def _field(parameter: inspect.Parameter, note: str | None) -> Any:
    annotation = Any if parameter.annotation is parameter.empty else backport(parameter.annotation)
    extras = getattr(annotation, "__metadata__", ())
    note = note or next((extra for extra in extras if isinstance(extra, str)), None)
    about: Json = {"description": " ".join(note.split())} if note else {}
    named = Field(alias=parameter.name, **about)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[annotation, parameter.default, named]
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[annotation, named], default


def json_schema_of(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> Json:
    return dict(_finite(adapter.json_schema(mode=mode, schema_generator=_WithoutTitles)))


def _output_schema(annotation: Any) -> Json:
    if annotation is inspect.Signature.empty:
        return {}
    if isinstance(annotation, type) and annotation in _PLAIN_RETURNS:
        return {"type": _PLAIN_RETURNS[annotation]}
    try:
        return json_schema_of(TypeAdapter(backport(annotation)), "serialization")
    except Exception:  # Any type may be returned; one with no schema is just not checked.
        return {}
