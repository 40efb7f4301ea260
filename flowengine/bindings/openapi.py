"""The operations of an HTTP API as tools, from its OpenAPI document."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flowengine.bindings import adapt, openapi_operations, pins
from flowengine.bindings.adapt import items, mapping
from flowengine.bindings.arguments import check_stays_below
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.bindings.openapi_document import Schemas, Unsupported, read_document
from flowengine.bindings.openapi_operations import FORM, MULTIPART
from flowengine.bindings.urls import checked_headers, checked_url, escaped, render_url, with_query
from flowengine.spec.source import Unreadable
from flowengine.spec.tools import OpenApiTool
from flowengine.templates import Template
from flowengine.text import counted, listed, suggest
from flowengine.values import Json, as_text, encode

_MANY_OPERATIONS = 128  # OpenAI's APIs take no more tools
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def _parts(value: Any, sent: Json) -> list[str]:
    """A value's parts in OpenAPI's `simple` style."""
    if sent.get("style") == "json":
        return [encode(value).decode()]
    if isinstance(value, dict):
        pairs = [(name, as_text(child)) for name, child in value.items()]
        if sent.get("explode"):
            return [f"{name}={text}" for name, text in pairs]
        return [text for pair in pairs for text in pair]
    return [as_text(item) for item in (value if isinstance(value, list) else [value])]


def _deep_pairs(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield name, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _deep_pairs(f"{name}[{key}]", child)


def _pairs(value: Any, sent: Json) -> list[tuple[str, Any]]:
    """A value's name-value pairs in a query or a form."""
    name, style = sent["name"], sent.get("style", "form")
    if style == "deepObject":
        return list(_deep_pairs(name, value))
    if style == "json" or not sent.get("explode", style == "form"):
        return [(name, _SEPARATORS.get(style, ",").join(_parts(value, sent)))]
    if isinstance(value, dict):
        return list(value.items())
    return [(name, item) for item in (value if isinstance(value, list) else [value])]


def _path(template: str, given: list[tuple[Json, Any]]) -> str:
    texts = {}
    for sent, value in given:
        style, name = sent.get("style", ""), sent["name"]
        lead = {"label": ".", "matrix": f";{escaped(name)}="}.get(style, "")
        between = lead if lead and sent.get("explode") else ","
        texts[name] = lead + between.join(map(escaped, _parts(value, sent)))
    segments = []
    for written in template.partition("#")[0].split("/"):
        segments.append(re.sub(r"\{([^{}]*)\}", lambda found: texts.get(found[1], ""), written))
        if "{" in written:
            check_stays_below(segments[-1])
    return "/".join(segments)


def _query(given: list[tuple[Json, Any]], tool: Definition) -> list[tuple[str, Any]]:
    declared = {s["name"] for s in tool.details["arguments"].values() if s["in"] == "query"}
    own = [(sent["name"], value) for sent, value in given]
    pairs = []
    for sent, value in given:
        for name, item in _pairs(value, sent):
            if name != sent["name"] and (name, item) in own:  # It is sent anyway.
                continue
            if name != sent["name"] and name in declared:  # It may be a pinned one.
                raise ToolError(f"`{name}` cannot be a key of `{sent['name']}`. Nothing was sent.")
            pairs.append((name, item))
    return pairs


def _body(tool: Definition, arguments: Json) -> tuple[dict[str, str], Json]:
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
        files = {sent["name"] for sent in table.values() if sent.get("file")}
        parts = [
            (name, (name if name in files else None, as_text(item).encode(errors="replace")))
            for name, child in present.items()
            for item in (child if isinstance(child, list) else [child])
        ]
        return {}, {"files": parts}
    if kind.startswith(FORM):
        pairs = []
        for name, child in present.items():
            is_deep = any(isinstance(part, dict) for part in (child, *items(child)))
            written = mapping(how.get("encoding", {}).get(name))
            style = "deepObject" if is_deep and "explode" not in written else "form"
            pairs += _pairs(child, {"style": style, **written, "name": name})
        content = with_query("", pairs).removeprefix("?").encode()
    else:
        if "xml" in kind:
            pins.check_xml(tool, as_text(value))
        content = encode(value) if "json" in kind else as_text(value).encode(errors="replace")
    return {"content-type": kind}, {"content": content}


@dataclass
class OpenApiBinding(pins.PinnedBinding):
    base_url: Template
    headers: dict[str, Template]

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        from flowengine.bindings.exchange import exchange

        arguments = pins.as_sent(tool, arguments)
        table = tool.details["arguments"]
        given = [(table[name], value) for name, value in arguments.items() if value is not None]

        def given_in(place: str) -> list[tuple[Json, Any]]:
            return [(sent, value) for sent, value in given if sent["in"] == place]

        server = tool.details.get("server") or render_url(self.base_url, context.variables)
        base, _, own_query = server.partition("?")
        url = base.rstrip("/") + _path(tool.details["path"], given_in("path"))
        url += f"{'&' if '?' in url else '?'}{own_query}" if own_query else ""
        url = with_query(url, _query(given_in("query"), tool))
        headers, body = _body(tool, arguments)
        headers |= {s["name"]: ",".join(_parts(value, s)) for s, value in given_in("header")}
        cookies = [(s["name"], ",".join(_parts(value, s))) for s, value in given_in("cookie")]
        if cookies:
            headers["cookie"] = "; ".join(f"{name}={escaped(text)}" for name, text in cookies)
        headers |= {name: value.text(context.variables) for name, value in self.headers.items()}
        return await exchange(tool.details["method"], url, headers, context, **body)


def _base_url(spec: OpenApiTool, document: Json, context: BindContext) -> Template:
    node = context.node / "openapi"
    if spec.openapi.base_url is not None:
        return checked_url(spec.openapi.base_url, node / "base_url", context)
    if (url := openapi_operations.first_server(document.get("servers"))) is None:
        message = "the document does not say which host serves the API"
        context.problems.error(node.key, message, "add `base_url: https://…`")
    return Template(url or "", node.place)


def _definitions(spec: OpenApiTool, document: Json, context: BindContext) -> list[Definition]:
    schemas, place = Schemas(document), (context.node / "openapi" / "spec").place
    left_out: dict[str, Unsupported] = {}
    found = openapi_operations.find(document, schemas, left_out)
    names = adapt.tool_names(context.name, found)
    only, node = adapt.written_only(spec.only, spec.openapi.only, "openapi", context)
    tools: dict[str, Definition] = {}
    for at, wanted in enumerate(only or found):
        here = (node / at).place if isinstance(node.value, list) else node.place
        if (real := adapt.real_name(wanted, names)) is None:
            hint = suggest(wanted, found, "operations")
            context.problems.error(here, f"the document has no operation `{wanted}`", hint)
            continue
        try:
            tools[real] = openapi_operations.definition(names[real], found[real], schemas, spec)
        except Unsupported as cause:
            left_out[real] = cause
            if only:
                context.problems.error(here, f"`{real}` cannot be a tool: {cause}")
    if left_out and not only:
        first, why = next(iter(left_out.items()))
        message = f"these operations are left out: {listed(left_out)}. For `{first}`, {why}"
        report = context.problems.warn if tools else context.problems.error
        report(place, message, "list those that you need under `only`")
    elif not found:
        context.problems.error(place, "the document has no operations under `paths`")
    if len(tools) > _MANY_OPERATIONS:
        message = f"{counted(len(tools), 'operation')} are more tools than a model handles well"
        context.problems.warn(place, message, "list those that you need under `only`")
    return list(tools.values())


def _real_names(tool: Definition) -> dict[str, str]:
    return {argument: sent["name"] for argument, sent in tool.details["arguments"].items()}


def bind(spec: OpenApiTool, context: BindContext) -> OpenApiBinding | None:
    node, errors = context.node / "openapi", context.problems.errors
    name, place = context.files.beside(context.file, spec.openapi.spec), (node / "spec").place
    if re.match("https?://", spec.openapi.spec):
        hint = "save the document beside the workflow, so that its tools are under version control"
        context.problems.error(place, "`spec` is a path, and is never fetched", hint)
        return None
    try:
        document = read_document(context.files.path(name))  # not `files.read`, which records it
        definitions = _definitions(spec, document, context)
    except (Unreadable, Unsupported) as cause:
        hint_for_missing = context.files.hint_for_missing(name)
        context.problems.error(place, f"cannot read `{name}`: {cause}", hint_for_missing)
        return None
    if context.problems.errors == errors:
        for pinned, hint in pins.unknown(spec.with_, definitions, _real_names):
            message = f"no operation of `{context.name}` takes `{pinned}`"
            context.problems.error((context.node / "with" / pinned).key, message, hint)
    headers = checked_headers(spec.openapi.headers, node / "headers", context)
    binding = OpenApiBinding(_base_url(spec, document, context), headers)
    binding.definitions = [
        pins.with_pins(tool, spec.with_, _real_names(tool), has_body=bool(tool.details["body"]))
        for tool in definitions
    ]
    return binding
