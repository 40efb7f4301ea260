"""The operations of an HTTP API as tools, from its OpenAPI document."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from flowengine.bindings import adapt, openapi_operations, pins
from flowengine.bindings.arguments import check_stays_below
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.bindings.openapi_bodies import request_body
from flowengine.bindings.openapi_document import Schemas, Unsupported, read_document
from flowengine.bindings.openapi_operations import Operation
from flowengine.bindings.openapi_styles import style_pairs, style_parts
from flowengine.bindings.urls import checked_headers, checked_url, escaped, render_url, with_query
from flowengine.spec.network_tools import OpenApiTool
from flowengine.spec.source import Unreadable
from flowengine.templates import Template
from flowengine.text import counted, listed, suggest
from flowengine.values import Json

_MANY_OPERATIONS = 128  # OpenAI's APIs take no more tools

Host = tuple[str, str]  # the scheme, and the name with its port


def _host_of(server: str) -> Host:
    scheme, name = urlsplit(server.lower())[:2]
    return scheme, name.removesuffix(":443" if scheme == "https" else ":80")


def _own_host(document: Json, servers: Iterable[str | None]) -> Host | None:
    """That of the document's server, or else of the first operation's."""
    root = openapi_operations.first_server(document.get("servers"))
    return next((_host_of(server) for server in (root, *servers) if server), None)


def _path(template: str, given: list[tuple[Json, Any]]) -> str:
    texts = {}
    for sent, value in given:
        style, name = sent.get("style", ""), sent["name"]
        lead = {"label": ".", "matrix": f";{escaped(name)}="}.get(style, "")
        between = lead if lead and sent.get("explode") else ","
        texts[name] = lead + between.join(map(escaped, style_parts(value, sent)))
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
        for name, item in style_pairs(value, sent):
            if name != sent["name"] and (name, item) in own:  # It is sent anyway.
                continue
            if name != sent["name"] and name in declared:  # It may be a pinned one.
                raise ToolError(f"`{name}` cannot be a key of `{sent['name']}`. Nothing was sent.")
            pairs.append((name, item))
    return pairs


@dataclass
class OpenApiBinding(pins.PinnedBinding):
    base_url: Template | None
    document_server: str | None
    headers: dict[str, Template]
    own_host: Host | None  # Without `base_url`, the only one that gets `headers`.

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        from flowengine.bindings.exchange import exchange

        arguments = pins.as_sent(tool, arguments)
        table = tool.details["arguments"]
        given = [(table[name], value) for name, value in arguments.items() if value is not None]

        def given_in(place: str) -> list[tuple[Json, Any]]:
            return [(sent, value) for sent, value in given if sent["in"] == place]

        if self.base_url:
            server = render_url(self.base_url, context.variables)
        else:
            server = tool.details.get("server") or self.document_server or ""
        base, _, own_query = server.partition("?")
        url = base.rstrip("/") + _path(tool.details["path"], given_in("path"))
        url += f"{'&' if '?' in url else '?'}{own_query}" if own_query else ""
        url = with_query(url, _query(given_in("query"), tool))
        headers, body = request_body(tool, arguments)
        headers |= {s["name"]: ",".join(style_parts(value, s)) for s, value in given_in("header")}
        cookies = [(s["name"], ",".join(style_parts(value, s))) for s, value in given_in("cookie")]
        if cookies:
            headers["cookie"] = "; ".join(f"{name}={escaped(text)}" for name, text in cookies)
        if self.base_url or _host_of(server) == self.own_host:
            headers |= {name: it.text(context.variables) for name, it in self.headers.items()}
        return await exchange(tool.details["method"], url, headers, context, **body)


def _check_servers(
    spec: OpenApiTool, document: Json, chosen: dict[str, Operation], context: BindContext
) -> None:
    """Without `base_url`, the document alone says where requests go."""
    node = context.node / "openapi"
    hosts = {name: _host_of(o.server) for name, o in chosen.items() if o.server}
    if missing := [name for name in chosen if name not in hosts]:
        what = listed(missing) if hosts else "the API"
        message = f"the document does not say which host serves {what}"
        context.problems.error(node.key, message, "add `base_url: https://…`")
    elif hosts and spec.openapi.headers:
        expected = _own_host(document, (operation.server for operation in chosen.values()))
        if others := {name: host for name, host in hosts.items() if host != expected}:
            where = listed(dict.fromkeys("://".join(host) for host in others.values()))
            message = (
                f"these headers are not sent to {where}, the document's server for {listed(others)}"
            )
            hint = "bind the document once for each host, with its own `base_url` and `only`"
            context.problems.warn((node / "headers").key, message, hint)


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
    if spec.openapi.base_url is None:
        _check_servers(spec, document, {real: found[real] for real in tools}, context)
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
        document = read_document(context.files, name)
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
    written = spec.openapi.base_url
    base_url = None if written is None else checked_url(written, node / "base_url", context)
    document_server = openapi_operations.first_server(document.get("servers"))
    own_host = _own_host(document, (tool.details.get("server") for tool in definitions))
    binding = OpenApiBinding(base_url, document_server, headers, own_host)
    binding.definitions = [
        pins.with_pins(tool, spec.with_, _real_names(tool), has_body=bool(tool.details["body"]))
        for tool in definitions
    ]
    return binding
