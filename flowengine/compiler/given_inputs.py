"""Reads inputs from the command line or a file, and converts them to their schemas' types."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowengine.compiler.inputs import input_errors
from flowengine.compiler.shapes import Shape, shape_of
from flowengine.errors import Invalid
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.nodes import Parsed, YamlNode
from flowengine.spec.overrides import typed_value
from flowengine.spec.source import Place, Source, Unreadable, decode_text, read_text
from flowengine.values import Json, as_text, decode, int_if_whole, type_name

MAX_INPUT_BYTES = 100_000_000


def from_text(text: str, schema: Json) -> Any:
    """A value that was typed as text. If it is not of its type, it stays text and is refused."""
    shape = shape_of(schema)
    if not shape.kinds:
        return _guessed(text, schema.get("default"))
    if shape.kinds == {"string"} or (shape.kinds == {"string", "null"} and text != "null"):
        return text
    with suppress(ValueError):
        if shape.may_be("array", "object") and isinstance(data := decode(text), list | dict):
            return data if shape.may_be(type_name(data)) else text
    word = text.strip()
    if shape.kinds == {"boolean"} and word.lower() in ("true", "false", "yes", "no"):
        return word.lower() in ("true", "yes")
    value = as_written(typed_value(word, Place(Source("-i", word), 0, len(word))), shape)
    is_typed = shape.may_be(type_name(value)) and not isinstance(value, str)
    return _typed(value, schema) if is_typed else text


def _guessed(text: str, default: Any) -> Any:
    """For an input with no `type`: its default's, or else JSON that loses no character."""
    if default is not None:
        return from_text(text, {"type": type_name(default)})
    with suppress(ValueError):
        if isinstance(value := decode(text), list | dict) or as_text(value) == text:
            return value
    return text


def as_written(parsed: Parsed, shape: Shape) -> Any:
    """Where the schema wants text, an unquoted `01234` or `1.10` is that text."""
    if isinstance(parsed.value, dict):
        return {
            name: as_written(child, shape.field(str(name)) or Shape())
            for name, child in parsed.children.items()
        }
    if isinstance(parsed.value, list):
        return [as_written(child, shape.item) for child in parsed.children.values()]
    is_text = "string" in shape.kinds and not shape.may_be(type_name(parsed.value))
    if is_text and parsed.value is not None and parsed.written:
        return parsed.written
    return parsed.value


def _read(path: str, what: str) -> str:
    try:
        if path == "-":
            return decode_text(sys.stdin.buffer.read())
        return read_text(Path(path).expanduser(), MAX_INPUT_BYTES)
    except Unreadable as cause:
        raise Invalid(f"Cannot read {path} for {what}: {cause}.") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")  # The YAML reader then reports its place.
    return found


def _typed(value: Any, schema: Json) -> Any:
    """`"4"` and `4.0` are the integer 4, as exports write it."""
    shape = shape_of(schema)
    if isinstance(value, str) and not shape.may_be("string"):
        return from_text(value, schema)
    return int_if_whole(value) if shape.kinds - {"null"} == {"integer"} else value


def _from_file(path: str, declared: Mapping[str, Json]) -> Json:
    source, problems = Source(path, _read(path, "--inputs")), Diagnostics()

    def document() -> YamlNode:
        parsed = read_document(source, problems)
        problems.raise_errors()
        assert parsed
        return YamlNode.root(parsed)

    try:  # Large inputs are JSON, which is far quicker to read as JSON.
        data = decode(source.text)
        json.loads(source.text, object_pairs_hook=_without_duplicates)
    except ValueError:
        shape = shape_of({"type": "object", "properties": dict(declared)})
        data = as_written(document().parsed, shape)
    if not isinstance(data, dict):
        problem = "is empty. It" if data is None else "holds no mapping. It"
        raise Invalid(f"{path} {problem} must give inputs by name, such as `city: Denver`.")
    given = {name: _typed(value, declared.get(name, {})) for name, value in data.items()}
    if found := [problem for problem in input_errors(declared, given) if problem[0] in given]:
        root = document()
        for name, message in found:
            problems.error((root / name).key, message)
        problems.raise_errors()
    return given


def read_inputs(declared: Mapping[str, Json], pairs: Sequence[str], file: str | None) -> Json:
    """`--inputs FILE`, and over it each `-i NAME=VALUE`."""
    given = _from_file(file, declared) if file else {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            forms = "NAME=VALUE, NAME=@FILE, or NAME=@- for standard input"
            raise Invalid(f"-i {pair}: write {forms}.")
        if text.startswith("@@"):
            text = text[1:]
        elif text.startswith("@"):
            text = _read(text[1:], f"the input `{name}` (write `@@` for a literal `@`)")
        given[name.strip()] = from_text(text, declared.get(name.strip(), {}))
    return given


def read_arguments(schema: Json, pairs: Sequence[str], flag: str) -> Json:
    """A tool's arguments, each typed as NAME=VALUE."""
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    properties = schema.get("properties", {}).items()
    declared = {key: shared | about for key, about in properties if isinstance(about, dict)}
    for pair in pairs:
        if "=" not in pair:
            raise Invalid(f"{flag} {pair}: write NAME=VALUE, or NAME=@FILE.")
    return read_inputs(declared, pairs, None)
