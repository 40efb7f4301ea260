"""Adapts tool names and schemas to what the models' APIs accept."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from flowengine.bindings.base import BindContext, Definition
from flowengine.schema_drafts import as_draft_2020
from flowengine.schemas import invalid_keyword, pointed_at
from flowengine.spec.nodes import YamlNode
from flowengine.values import Json, as_text, digest, encode

_MAX_NAME_LENGTH = 64
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_MAX_ROOT_DEPTH = 16
_MAX_ERRORS = 50


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _accepted(names: Iterable[str], prefix: str, refused: str) -> dict[str, str]:
    """Maps each name to a valid and unique one, whatever the order of the names."""
    plain = {name: prefix + re.sub(refused, "_", name) for name in names}
    uses = Counter(plain.values())

    def accepted(name: str, wanted: str) -> str:
        if 0 < len(wanted) <= _MAX_NAME_LENGTH and (uses[wanted] == 1 or wanted == prefix + name):
            return wanted
        return f"{wanted[: _MAX_NAME_LENGTH - 7]}_{digest(encode(name))[:6]}"

    return {name: accepted(name, wanted) for name, wanted in plain.items()}


def tool_names(binding: str, names: Iterable[str]) -> dict[str, str]:
    return _accepted(names, f"{binding}__", r"[^A-Za-z0-9_-]")


def argument_names(names: Iterable[str]) -> dict[str, str]:
    return _accepted(names, "", r"[^A-Za-z0-9_.-]")


def with_aliases(tool: Definition) -> Definition:
    """Gives the model another name for each argument whose own an API would refuse."""
    properties = mapping(tool.input_schema.get("properties"))
    aliases = {new: real for real, new in argument_names(properties).items() if new != real}
    if not aliases:
        return tool
    described = dict(properties)
    for real in aliases.values():  # An alias may keep nothing of the name's meaning.
        about = mapping(properties[real])
        described[real] = about | {"description": join_paragraphs(real, about.get("description"))}
    schema = tool.input_schema | {"properties": described}
    return replace(tool, input_schema=schema, details=tool.details | {"aliases": aliases})


def _fields(schema: Any, root: Json, open_refs: tuple[str, ...]) -> tuple[Json, list[str]]:
    """Every property that some alternative has, and those that all of them require."""
    if not isinstance(schema, dict):
        return {}, []
    properties = dict(mapping(schema.get("properties")))
    required = list(items(schema.get("required")))
    groups = [[part] for part in schema.get("allOf") or ()]
    groups += [schema[key] for key in ("anyOf", "oneOf") if schema.get(key)]
    reference = schema.get("$ref")
    if reference and reference not in open_refs and len(open_refs) < _MAX_ROOT_DEPTH:
        groups.append([pointed_at(root, reference)])
        open_refs = (*open_refs, reference)
    for group in groups:
        options = [_fields(option, root, open_refs) for option in group]
        for name in dict.fromkeys(name for found, _ in options for name in found):
            forms = list({encode(f[name]): f[name] for f, _ in options if name in f}.values())
            properties.setdefault(name, {"anyOf": forms} if forms[1:] else forms[0])
        required += [name for name in options[0][1] if all(name in r for _, r in options)]
    return properties, list(dict.fromkeys(required))


def plain_object(schema: Json) -> Json:
    """Merges root-level alternatives into one object that accepts all that `schema` does."""
    properties, required = _fields(schema, schema, ())
    kept = {k: v for k, v in schema.items() if k not in (*_COMBINATORS, "$ref", "required")}
    kept |= {"type": "object", "properties": properties}
    return kept | {"required": required} if required else kept


def without_invalid_keywords(schema: Json) -> Json:
    """One invalid keyword would fail every request. The server still checks its arguments."""
    schema = as_draft_2020(schema)
    for _ in range(_MAX_ERRORS):
        if (problem := invalid_keyword(schema)) is None:
            return schema
        if (fixed := _without(schema, problem.path)) == schema:
            break
        schema = fixed
    properties = mapping(schema.get("properties"))
    notes = {name: {"description": as_text(about)} for name, about in properties.items()}
    return {"type": "object", "properties": notes}


def _without(value: Any, path: tuple[str | int, ...]) -> Any:
    """A copy that lacks the keyword at `path`."""
    if isinstance(value, list) and path[1:] and isinstance(at := path[0], int):
        return [*value[:at], _without(value[at], path[1:]), *value[at + 1 :]]
    if not (path and isinstance(value, dict) and path[0] in value):
        return value
    if (inner := _without(value[path[0]], path[1:])) != value[path[0]]:
        return {**value, path[0]: inner}
    return {key: child for key, child in value.items() if key != path[0]}


def has_alternatives(schema: Json) -> bool:
    return not schema.keys().isdisjoint((*_COMBINATORS, "$ref"))


def written_definition(schema: Json | None, context: BindContext, output: Json) -> Definition:
    """The definition for a binding that takes an `input_schema` from the workflow file."""
    node = context.node / "input_schema"
    checked = context.schema(schema, node) if schema else {}
    written = schema if schema and "file" not in schema else checked
    if written.get("type", "object") != "object":
        hint = "write `{type: object, properties: {NAME: {type: string}}}`"
        context.problems.error((node / "type").place, "a tool's arguments must be an object", hint)
        checked = {}
    elif written and not ({"type", "properties"} & written.keys() or has_alternatives(written)):
        hint = "put the arguments under `properties`, beside `type: object`"
        message = "`input_schema` must be the JSON Schema of an object"
        context.problems.error(node.place, message, hint)
    if not node.exists:
        checked = {"additionalProperties": False}
    details = {"schema": checked} if has_alternatives(checked) else {}
    return Definition(context.name, "", plain_object(checked), output, details)


def written_only(
    beside: list[str] | None, inside: list[str] | None, kind: str, context: BindContext
) -> tuple[list[str] | None, YamlNode]:
    """`only` may be written beside the binding's key or inside it."""
    node = context.node / "only" if inside is None else context.node / kind / "only"
    if beside is not None and inside is not None:
        context.problems.error(node.key, "`only` is given twice", "keep one")
    only = beside if inside is None else inside
    if only == []:
        hint = "list some, or remove it for all"
        context.problems.error(node.place, "`only` names no tool", hint)
    return only, node


def real_name(wanted: str, names: dict[str, str]) -> str | None:
    """The real name behind an entry of `only`, which may also be the name that the model sees."""
    offered = (real for real, name in names.items() if wanted in (name, name.partition("__")[2]))
    return wanted if wanted in names else next(offered, None)


def join_paragraphs(*paragraphs: Any) -> str:
    texts = (text.strip() for text in paragraphs if isinstance(text, str))
    return "\n\n".join(dict.fromkeys(filter(None, texts)))
