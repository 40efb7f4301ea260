"""An HTTP request as a tool."""

from dataclasses import dataclass
from typing import Any

from flowengine.bindings.adapt import written_definition
from flowengine.bindings.arguments import optional_arguments, texts_given, tree_given, without_nulls
from flowengine.bindings.base import Binding, Definition, Site, Surroundings, ToolResult
from flowengine.bindings.urls import checked_headers, checked_url, render_url, with_query
from flowengine.spec.tools import HttpTool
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

    async def call(
        self, tool: Definition, arguments: Json, surroundings: Surroundings
    ) -> ToolResult:
        from flowengine.bindings.exchange import exchange

        scope = without_nulls(surroundings.scope)
        pairs = [
            (name, item)
            for name, value in tree_given(self.query, scope)[0].items()
            for item in (value if isinstance(value, list) else [value])
        ]
        url = with_query(render_url(self.url, scope), pairs)
        headers, content = texts_given(self.headers, scope), None
        for body in () if self.body is None else tree_given(self.body, surroundings.scope):
            headers, content = {"content-type": "application/json", **headers}, encode(body)
        return await exchange(self.method, url, headers, surroundings, content=content)


def bind(spec: HttpTool, site: Site) -> Binding | None:
    definition = written_definition(spec.input_schema, site, {})
    request, spot, schema = spec.http, site.spot / "http", definition.input_schema
    binding = HttpBinding(
        method=request.method,
        url=checked_url(request.url, spot / "url", site, schema),
        query=site.tree(request.query, spot / "query", schema),
        headers=checked_headers(request.headers, spot / "headers", site, schema),
        body=site.tree(request.json_, spot / "json", schema),
    )
    binding.definitions = [definition]
    for name in sorted(bare_arguments(binding.url) & optional_arguments(schema, site)):
        mend = f"make `{name}` required, give it a `default`, or move it to `query`"
        site.faults.warn(binding.url.place, f"`{name}` is optional, but the URL needs it", mend)
    if request.json_ is not None and not (spot / "method").exists:
        mend = "add `method: POST`"
        site.faults.error((spot / "json").key, "this request has a body, but no `method`", mend)
    return binding
