"""The operations of an OpenAPI document, each as a tool's definition."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import urljoin

from flowengine.bindings.adapt import argument_names, items, join_paragraphs, mapping
from flowengine.bindings.base import Definition
from flowengine.bindings.openapi_document import MAX_DEPTH, Schemas, Unsupported
from flowengine.bindings.openapi_media import FORM, MULTIPART, chosen_type, file_types, sent_type
from flowengine.bindings.urls import ROUTING_HEADERS
from flowengine.spec.network_tools import OpenApiTool
from flowengine.values import Json, as_text

_METHODS = ("get", "post", "put", "patch", "delete", "head", "options")
_PLACES = ("path", "query", "header", "cookie")
_NO_PARAMETERS = ROUTING_HEADERS | {"accept", "content-type", "authorization"}


class Operation(NamedTuple):
    method: str
    path: str
    about: Json
    shared_parameters: list[Any]
    server: str | None  # None if the document names no host for it
    has_own_server: bool


class _Argument(NamedTuple):
    schema: Any
    required: bool
    sent: Json  # where it goes: `in`, its real `name`, and how it is written


def first_server(servers: Any, base: str | None = None) -> str | None:
    """The first server's URL, if it names a host or is relative to `base`."""
    server = mapping(next(iter(items(servers)), None))
    if not isinstance(url := server.get("url"), str):
        return None
    for name, variable in mapping(server.get("variables")).items():
        if (default := mapping(variable).get("default")) is not None:
            url = url.replace(f"{{{name}}}", as_text(default))
    try:
        url = urljoin(base or "https:", url.strip())
    except ValueError:
        return None
    return url if re.fullmatch(r"https?://[^{}/][^{}]*", url, re.IGNORECASE) else None


def find(
    document: Json, schemas: Schemas, left_out: dict[str, Unsupported]
) -> dict[str, Operation]:
    """The operations by `operationId`, or else as `get_pets_id`. Bad paths go in `left_out`."""
    found: dict[str, Operation] = {}
    root = first_server(document.get("servers"))
    for path, written in mapping(document.get("paths")).items():
        try:
            item = schemas.resolved(written) if path.startswith("/") else {}
        except Unsupported as cause:
            item, left_out[path] = {}, cause
        for method in (method for method in _METHODS if isinstance(item.get(method), dict)):
            by_path = "_".join([method, *re.findall(r"[^\W_]+", path)])
            name = str(item[method].get("operationId") or by_path)
            while name in found:
                name = f"{name}_{by_path}"
            about, shared = item[method], items(item.get("parameters"))
            own = items(about.get("servers")) or items(item.get("servers"))
            # A relative URL starts from where the document is served, for which `root` stands in.
            server = first_server(own, root) if own else root
            found[name] = Operation(method.upper(), path, about, shared, server, bool(own))
    return found


def _described(schema: Json, about: Json) -> Json:
    description = join_paragraphs(about.get("description"), schema.get("description"))
    return schema | ({"description": description} if description else {})


def _parameters(
    operation: Operation, schemas: Schemas, set_headers: Collection[str]
) -> list[_Argument]:
    written = [*operation.shared_parameters, *items(operation.about.get("parameters"))]
    by_place = {(str(p.get("in")), str(p.get("name"))): p for p in map(schemas.resolved, written)}
    in_path = re.findall(r"\{([^{}]*)\}", operation.path)
    for name in in_path:
        by_place.setdefault(("path", name), {"schema": {"type": "string"}})
    found = []
    for (place, name), parameter in by_place.items():
        is_taken = name.lower() in _NO_PARAMETERS or name.lower() in set_headers
        if place not in _PLACES or (place == "header" and is_taken):
            continue
        is_cookie_set = place == "cookie" and "cookie" in set_headers
        if is_cookie_set or (place == "path" and name not in in_path):
            continue
        sent = {"in": place, "name": name}
        sent |= {key: parameter[key] for key in ("style", "explode") if key in parameter}
        schema = parameter.get("schema")
        if content := mapping(parameter.get("content")):
            schema, sent["style"] = mapping(next(iter(content.values()))).get("schema"), "json"
        required = place == "path" or parameter.get("required") is True
        found.append(_Argument(_described(mapping(schema), parameter), required, sent))
    return found


def _fields(schema: Any, schemas: Schemas, depth: int = 0) -> tuple[Json, list[Any]] | None:
    """A body's properties and required names, or None if it is not a plain object."""
    schema = schemas.resolved(schema)
    is_open = schema.get("additionalProperties", False) is not False
    has_options = not schema.keys().isdisjoint(("anyOf", "oneOf", "patternProperties"))
    is_object = schema.get("type", "object") == "object"
    if is_open or has_options or not is_object or depth > MAX_DEPTH // 10:
        return None
    properties, required = dict(mapping(schema.get("properties"))), items(schema.get("required"))
    for part in items(schema.get("allOf")):
        if (inner := _fields(part, schemas, depth + 1)) is None:
            return None
        for name, about in inner[0].items():
            properties[name] = {"allOf": [about, properties[name]]} if name in properties else about
        required = [*required, *inner[1]]
    return properties, required


def _body(
    operation: Operation, schemas: Schemas, taken: Collection[str], pins: Collection[str]
) -> tuple[Json, list[_Argument]]:
    """How the body is sent, and its arguments: one for each field, or else one named `body`."""
    body = schemas.resolved(operation.about.get("requestBody"))
    content, is_required = mapping(body.get("content")), body.get("required") is True
    if (kind := chosen_type(content, operation.method, schemas)) is None:
        if content and is_required:
            raise Unsupported(f"its body is {', '.join(content)}, which a model cannot write")
        return {}, []
    schema = mapping(content[kind]).get("schema")
    how: Json = {"type": sent_type(kind), "required": False}
    if encoding := mapping(mapping(content[kind]).get("encoding")):
        how["encoding"] = encoding
    if how["type"].startswith(MULTIPART):
        how["files"] = file_types(schema, schemas)
    if not re.search(f"json|{FORM}|{MULTIPART}", how["type"]) and schemas.properties(schema):
        shape = f"A {kind} document with {', '.join(schemas.properties(schema))}."
        text: Json = {"type": "string", "description": shape}
        if pins and "xml" not in kind.lower():  # The text may be JSON, with fields for them.
            text["contentSchema"] = schema
        schema = text
    properties, required = _fields(schema, schemas) or ({}, [])
    if not properties or not properties.keys().isdisjoint(taken):
        whole = _described(schemas.resolved(schema), body)
        return how, [_Argument(whole, is_required, {"in": "body", "name": "body"})]
    fields = [
        _Argument(about, is_required and name in required, {"in": "field", "name": name})
        for name, about in properties.items()
        if not schemas.is_read_only(about)
    ]
    return how | {"required": is_required}, fields


def definition(name: str, operation: Operation, schemas: Schemas, spec: OpenApiTool) -> Definition:
    """Raises Unsupported."""
    set_headers = {header.lower() for header in spec.openapi.headers}
    parameters = _parameters(operation, schemas, set_headers)
    taken = [found.sent["name"] for found in parameters]
    body, fields = _body(operation, schemas, taken, spec.with_)
    arguments: dict[str, _Argument] = {}
    for argument in (*parameters, *fields):
        key = argument.sent["name"]
        while key in arguments:
            key = f"{argument.sent['in']}_{key}"
        arguments[key] = argument
    names = argument_names(arguments)
    arguments = {names[key]: argument for key, argument in arguments.items()}
    uses: list[str] = []
    schema: Json = {
        "type": "object",
        "properties": {key: schemas.convert(a.schema, uses) for key, a in arguments.items()},
        "required": [key for key, argument in arguments.items() if argument.required],
        "additionalProperties": False,
    }
    if uses:
        schema["$defs"] = schemas.definitions(uses)
    method, path, about, *_ = operation
    summary = join_paragraphs(about.get("summary"), about.get("description")) or f"{method} {path}"
    sent = {key: argument.sent for key, argument in arguments.items()}
    details: Json = {"method": method, "path": path, "arguments": sent, "body": body}
    if spec.openapi.base_url is None and operation.has_own_server:
        details["server"] = operation.server
    return Definition(name, join_paragraphs(spec.description, summary), schema, details=details)
