"""An HTTP request as a tool."""

from dataclasses import dataclass
from typing import Any

from flowengine.bindings.adapt import written_definition
from flowengine.bindings.arguments import optional_arguments, texts_given, tree_given, without_nulls
from flowengine.bindings.base import BindContext, Binding, Definition, ToolContext, ToolResult
from flowengine.bindings.urls import checked_headers, checked_url, render_url, with_query
from flowengine.spec.network_tools import HttpTool
from flowengine.templates import Template
from flowengine.templates.pieces import bare_arguments
from flowengine.values import Json, encode


@dataclass
class HttpBinding(Binding):
    method: str
    url: Template
    query: Json
    headers: dict[str, Template]
    body: Any  # None if there is none

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        from flowengine.bindings.exchange import exchange

        variables = without_nulls(context.variables)
        pairs = [
            (name, item)
            for name, value in tree_given(self.query, variables)[0].items()
            for item in (value if isinstance(value, list) else [value])
        ]
        url = with_query(render_url(self.url, variables), pairs)
        headers, content = texts_given(self.headers, variables), None
        if self.body is not None and (body := tree_given(self.body, context.variables)):
            headers, content = {"content-type": "application/json", **headers}, encode(body[0])
        return await exchange(self.method, url, headers, context, content=content)


def bind(spec: HttpTool, context: BindContext) -> HttpBinding:
    definition = written_definition(spec.input_schema, context, {})
    request, node, schema = spec.http, context.node / "http", definition.input_schema
    binding = HttpBinding(
        method=request.method,
        url=checked_url(request.url, node / "url", context, schema),
        query=context.tree(request.query, node / "query", schema),
        headers=checked_headers(request.headers, node / "headers", context, schema),
        body=context.tree(request.json_, node / "json", schema),
    )
    binding.definitions = [definition]
    for name in sorted(bare_arguments(binding.url) & optional_arguments(schema, context)):
        hint = f"make `{name}` required, give it a `default`, or move it to `query`"
        message = f"`{name}` is optional, but the URL needs it"
        context.problems.warn(binding.url.place, message, hint)
    if request.json_ is not None and not (node / "method").exists:
        message = "this request has a body, but no `method`"
        context.problems.error((node / "json").key, message, "add `method: POST`")
    return binding
