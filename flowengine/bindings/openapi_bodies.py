"""The body of an OpenAPI request, by its media type and the document's `encoding`."""

from contextlib import suppress
from typing import Any

from flowengine.bindings import pins
from flowengine.bindings.adapt import mapping
from flowengine.bindings.base import Definition
from flowengine.bindings.openapi_media import FORM, JSON, MULTIPART, OCTETS, declared_type
from flowengine.bindings.openapi_styles import style_pairs
from flowengine.bindings.urls import with_query
from flowengine.values import Json, as_text, decode, encode

#: A field's name, its text, and its content type unless that is the default, `text/plain`.
_Field = tuple[str, str, str | None]


def _json_text(value: Any) -> str:
    """Documents often give a field that holds JSON the type `string`."""
    with suppress(ValueError):
        if isinstance(value, str) and isinstance(decode(value), dict | list):
            return value
    return encode(value).decode()


def _fields(name: str, value: Any, encoding: Json, is_file: bool = False) -> list[_Field]:
    """One property of a form or a multipart body."""
    if not is_file and not encoding.keys().isdisjoint(("style", "explode", "allowReserved")):
        pairs = style_pairs(value, {**encoding, "name": name})
        return [(key, as_text(item), None) for key, item in pairs if item is not None]
    declared = declared_type(encoding.get("contentType"))
    found: list[_Field] = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict | list):
            found.append((name, _json_text(item), declared if "json" in declared else JSON))
        elif item is not None:
            text = _json_text(item) if "json" in declared and not is_file else as_text(item)
            found.append((name, text, declared or None))
    return found


def _multipart(properties: Json, tool: Definition) -> list[Any]:
    how = tool.details["body"]
    # Only a definition in an older trace marks its files among the arguments.
    files = {sent["name"]: OCTETS for sent in tool.details["arguments"].values() if "file" in sent}
    files |= how.get("files", {})
    parts = []
    for name, value in properties.items():
        encoding = mapping(how.get("encoding", {}).get(name))
        for key, text, kind in _fields(name, value, encoding, name in files):
            filename = name if name in files else None
            parts.append((key, (filename, text.encode(errors="replace"), kind or files.get(name))))
    return parts


def _form(properties: Json, encodings: Json) -> bytes:
    pairs = [
        (key, text)
        for name, value in properties.items()
        for key, text, _ in _fields(name, value, mapping(encodings.get(name)))
    ]
    return with_query("", pairs).removeprefix("?").encode()


def request_body(tool: Definition, arguments: Json) -> tuple[dict[str, str], Json]:
    """The body's headers, and httpx's arguments for it."""
    how, table = tool.details["body"], tool.details["arguments"]
    given = [(table[name], value) for name, value in arguments.items()]
    whole = [value for sent, value in given if sent["in"] == "body"]
    fields = {sent["name"]: value for sent, value in given if sent["in"] == "field"}
    if not (whole or fields or how.get("required")):
        return {}, {}
    value, kind = whole[0] if whole else fields, how["type"]
    # Only a definition in an older trace has `pinned`.
    if whole and (pinned := {name: arguments[name] for name in how.get("pinned", ())}):
        value = mapping(value) | pinned
    present = {name: child for name, child in mapping(value).items() if child is not None}
    if kind.startswith(MULTIPART):
        return {}, {"files": _multipart(present, tool)}
    if kind.startswith(FORM):
        content = _form(present, how.get("encoding", {}))
    else:
        if "xml" in kind:
            pins.check_xml(tool, as_text(value))
        content = encode(value) if "json" in kind else as_text(value).encode(errors="replace")
    return {"content-type": kind}, {"content": content}
