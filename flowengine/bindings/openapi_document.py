"""An OpenAPI document read into JSON values, and its schemas as plain JSON Schema."""

import re
from collections.abc import Iterator, Set
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml import events as yaml
from ruamel.yaml.error import YAMLError

from flowengine.bindings.adapt import items, mapping, without_invalid_keywords
from flowengine.schemas import pointed_at
from flowengine.spec.document import plain_value
from flowengine.spec.source import Files, Unreadable
from flowengine.spec.yaml_events import yaml_events
from flowengine.values import Json, decode, digest, encode

MAX_DOCUMENT_BYTES = 100_000_000
MAX_VALUES = 10_000_000
MAX_DEPTH = 100
MAX_SCHEMA_USES = 100_000

_ONE = (
    "items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames",
    "contentSchema",
)  # fmt: skip
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_PLAIN = (
    "type", "description", "default", "enum", "const", "required", "format", "pattern", "minimum",
    "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength",
    "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "dependentRequired",
    "examples", "deprecated",
)  # fmt: skip


class Unsupported(Exception):
    """Why an operation cannot be a tool."""


class _Yaml:
    """Builds values from libyaml's events: the workflow reader is too slow for megabytes."""

    def __init__(self, text: str, pure: bool = False) -> None:
        self._text, self._pure = text, pure
        self._values = 0
        self._events: Iterator[Any] = yaml_events(text) if pure else YAML(typ="safe").parse(text)
        self._anchors: dict[str, tuple[Any, int]] = {}

    def document(self) -> Any:
        try:
            nodes = (event for event in self._events if isinstance(event, yaml.NodeEvent))
            return self._value(first, 0) if (first := next(nodes, None)) else None
        except YAMLError as error:
            if not self._pure:  # libyaml reads YAML 1.1, which refuses `{url: http://host}`.
                return _Yaml(self._text, pure=True).document()
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
            where = f"line {mark.line + 1}" if mark else "it"
            raise Unreadable(f"{where} is neither JSON nor YAML: {problem}") from None

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _value(self, event: Any, depth: int) -> Any:
        before = self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Unreadable(f"line {event.start_mark.line + 1} has an unresolvable alias")
            value, size = self._anchors[event.anchor]
            self._values += size
        elif isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else plain_value(event.value)
        elif depth > MAX_DEPTH:
            raise Unreadable(f"it is nested deeper than the limit of {MAX_DEPTH}")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._inside()]
        else:
            value = self._mapping(depth)
        self._values += 1
        if self._values > MAX_VALUES:
            raise Unreadable(f"it has more values than the limit of {MAX_VALUES:,}")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, depth: int) -> Json:
        found: Json = {}
        for event in self._inside():
            key = self._value(event, depth + 1)
            key, value = getattr(event, "value", key), self._value(next(self._events), depth + 1)
            if key != "<<":
                found[str(key)] = value
                continue
            for other in value if isinstance(value, list) else [value]:
                found = mapping(other) | found
        return found


def read_document(files: Files, name: str) -> Json:
    """Raises Unreadable."""
    text = files.text_of(name, MAX_DOCUMENT_BYTES)
    try:
        document = decode(text)
    except ValueError:
        document = _Yaml(text).document()
    if "swagger" in mapping(document):
        raise Unreadable("it is Swagger 2.0; convert it to OpenAPI 3")
    if not str(mapping(document).get("openapi")).startswith("3"):
        raise Unreadable("it is not OpenAPI 3, which has a key such as `openapi: 3.1.0`")
    return mapping(document)


class Schemas:
    """Each referenced schema is converted once, and a tool gets those that it needs as `$defs`."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self.is_3_0 = str(document.get("openapi")).startswith("3.0")
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._total_uses = 0
        self._converted: dict[str, tuple[Any, list[str]]] = {}

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            raise Unsupported(f"`{reference}` is in another file; bundle the document into one")
        if (found := pointed_at(self._document, reference)) is None:
            raise Unsupported(f"`{reference}` points at nothing")
        return found

    def resolved(self, value: Any) -> Json:
        """The object, with any `$ref` at its root followed."""
        for _ in range(MAX_DEPTH):
            value = mapping(value)
            if not isinstance(reference := value.get("$ref"), str):
                return mapping(value)
            beside = {key: child for key, child in value.items() if key != "$ref"}
            value = mapping(self._target(reference)) | beside
        raise Unsupported(f"`{reference}` refers to nothing but itself")

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            name += f"_{digest(encode(reference))[:6]}" if name in self._taken else ""
            self._names[reference] = name
            self._taken.add(name)
        return self._names[reference]

    def is_read_only(self, schema: Any) -> bool:
        return self.resolved(schema).get("readOnly") is True

    def properties(self, schema: Any, depth: int = 0) -> Json:
        """The properties of a schema and of all the schemas that it combines."""
        schema = self.resolved(schema)
        found: Json = {}
        if depth < MAX_DEPTH // 20:
            for key in ("allOf", "anyOf", "oneOf"):
                for part in items(schema.get(key)):
                    found |= self.properties(part, depth + 1)
        return found | mapping(schema.get("properties"))

    def convert(self, schema: Any, uses: list[str]) -> Any:
        """Convert to JSON Schema, and append the references in it to `uses`."""
        own: list[str] = []
        converted = self._plain(schema, own)
        uses += own
        # Checked apart from what it refers to, so that the work grows with the document alone.
        alone = {"properties": {"it": converted}, "$defs": {self._name(use): {} for use in own}}
        return without_invalid_keywords(alone)["properties"].get("it", {})

    def _plain(
        self, schema: Any, uses: list[str], depth: int = 0, hidden: Set[str] = frozenset()
    ) -> Any:
        """`hidden`: the `readOnly` fields of the `allOf` that it is part of."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        if depth > MAX_DEPTH // 2:
            raise Unsupported(f"a schema is nested deeper than the limit of {MAX_DEPTH // 2}")
        found: Json = {}
        fields = self.properties(schema) if "allOf" in schema else mapping(schema.get("properties"))
        hidden = hidden | {name for name, about in fields.items() if self.is_read_only(about)}
        for key, value in schema.items():
            if key == "$ref" and isinstance(value, str):
                uses.append(value)
                found[key] = f"#/$defs/{self._name(value)}"
            elif key == "items" and isinstance(value, list):  # a tuple, as older drafts write it
                found["prefixItems"] = [self._plain(part, uses, depth + 1) for part in value]
            elif key in _ONE:
                found[key] = self._plain(value, uses, depth + 1)
            elif key in _LISTS and items(value):
                # Documents mean `oneOf` loosely: its options often overlap.
                key = "anyOf" if key == "oneOf" and "anyOf" not in schema else key
                found[key] = [self._plain(part, uses, depth + 1, hidden) for part in value]
            elif key in _MAPS:
                parts = ((k, v) for k, v in mapping(value).items() if not self.is_read_only(v))
                found[key] = {k: self._plain(v, uses, depth + 1) for k, v in parts}
            elif key in _PLAIN and (value is not None or key in ("const", "default")):
                found[key] = value
        required = [name for name in items(found.pop("required", [])) if isinstance(name, str)]
        if required := [name for name in dict.fromkeys(required) if name not in hidden]:
            found["required"] = required
        return _modernised(found, schema)

    def definitions(self, uses: list[str]) -> Json:
        found: Json = {}
        waiting = list(uses)
        while waiting:
            reference = waiting.pop()
            if (name := self._name(reference)) not in found:
                if reference not in self._converted:
                    self.resolved({"$ref": reference})
                    inner: list[str] = []
                    converted = self.convert(self._target(reference), inner)
                    self._converted[reference] = converted, list(dict.fromkeys(inner))
                found[name] = self._converted[reference][0]
                waiting += self._converted[reference][1]
        self._total_uses += len(found)
        if self._total_uses > MAX_SCHEMA_USES:
            raise Unreadable(
                f"its operations use more schemas than the limit of {MAX_SCHEMA_USES:,} in all; "
                "list those that you need under `only`"
            )
        return found


def _modernised(found: Json, written: Json) -> Json:
    """OpenAPI 3.0's own keywords, as JSON Schema spells them."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(found.get(flag), bool) and found.pop(flag) and bound in found:
            found[flag] = found.pop(bound)
    if not isinstance(found.get("examples", []), list):
        del found["examples"]
    if "example" in written:
        found.setdefault("examples", [written["example"]])
    if written.get("nullable") is not True:
        return found
    if not found.keys().isdisjoint(("$ref", "allOf", "anyOf")):
        notes: Json = {key: found.pop(key) for key in ("description", "default") if key in found}
        return {"anyOf": [found, {"type": "null"}], **notes}
    if isinstance(found.get("type"), str):
        found["type"] = list(dict.fromkeys([found["type"], "null"]))
    if isinstance(found.get("enum"), list) and None not in found["enum"]:
        found["enum"] = [*found["enum"], None]
    return found
