"""The tools of an MCP server. The SDK is slow to import, so it is imported on first use."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flowengine.bindings import adapt, pins
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.bindings.mcp_oauth_settings import OAuthSettings, SignIn, checked_oauth
from flowengine.bindings.mcp_results import tool_result
from flowengine.bindings.outcomes import once_sent
from flowengine.bindings.urls import checked_headers, checked_url, header_values, render_url
from flowengine.errors import Invalid
from flowengine.extras import require_extra
from flowengine.spec.network_tools import McpTool
from flowengine.templates import Template, Variables
from flowengine.text import suggest
from flowengine.values import Json

if TYPE_CHECKING:
    from flowengine.bindings.mcp_session import Server


def _definition(tool: Json, name: str, preface: str | None) -> Definition:
    schema = adapt.plain_object(adapt.without_invalid_keywords(tool["inputSchema"]))
    names = adapt.argument_names(schema["properties"])
    renamed = {new: real for real, new in names.items() if new != real}
    details: Json = {"name": tool["name"]}
    if renamed:
        details["arguments"] = renamed
        schema["properties"] = {names[real]: about for real, about in schema["properties"].items()}
        schema["required"] = [names.get(real, real) for real in schema.get("required", ())]
    description = adapt.join_paragraphs(preface, tool.get("description") or tool.get("title"))
    details["structured"] = bool(tool.get("outputSchema"))
    return Definition(name, description, adapt.without_invalid_keywords(schema), details=details)


def _renamed(tool: Definition) -> dict[str, str]:
    return dict(tool.details.get("arguments", {}))


@dataclass(kw_only=True)
class McpBinding(pins.PinnedBinding):
    name: str
    spec: McpTool
    only: list[str] | None
    folder: Path  # of the workflow file
    argv: list[Template]
    env: dict[str, Template]
    cwd: Template | None
    url: Template | None
    headers: dict[str, Template]
    oauth: OAuthSettings | None

    def sign_in(self, variables: Variables) -> SignIn | None:
        if not (self.oauth and self.url):
            return None
        return self.oauth.sign_in(render_url(self.url, variables), variables)

    async def prepare(self, context: ToolContext) -> None:
        if sign_in := self.sign_in(context.variables):
            from flowengine.bindings.mcp_oauth import check_signed_in

            await check_signed_in(sign_in)

    def _server(self, context: ToolContext) -> "Server":
        """Runs whose settings render to the same values share one server."""
        from flowengine.bindings.mcp_http import Remote
        from flowengine.bindings.mcp_session import shared_server
        from flowengine.bindings.processes import locate

        variables = context.variables
        if self.url:
            headers = header_values({key: t.text(variables) for key, t in self.headers.items()})
            remote = Remote(render_url(self.url, variables), headers, self.sign_in(variables))
            return shared_server(remote, context)
        env = {name: value.text(variables) for name, value in self.env.items()}
        cwd = self.folder / self.cwd.text(variables) if self.cwd else context.directory
        launch = locate([word.text(variables) for word in self.argv], env, self.folder, cwd)
        return shared_server(launch, context)

    async def connect(self, context: ToolContext) -> list[Definition]:
        listed = await self._server(context).tools(context)
        tools = {tool["name"]: tool for tool in listed}
        names = adapt.tool_names(self.name, tools)
        chosen = {adapt.real_name(wanted, names): wanted for wanted in self.only or names}
        if None in chosen:
            hint = suggest(chosen[None], names, "tools")
            raise ToolError(f"`only` names `{chosen[None]}`, which the server lacks: {hint}")
        definitions = [
            _definition(tools[real], names[real], self.spec.description)
            for real in sorted(filter(None, chosen))
        ]
        for pinned, hint in pins.unknown(self.spec.with_, definitions, _renamed):
            raise ToolError(f"`with` pins `{pinned}`, which none of its tools takes: {hint}")
        return [pins.with_pins(tool, self.spec.with_, _renamed(tool)) for tool in definitions]

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        renamed, arguments = _renamed(tool), pins.as_sent(tool, arguments)
        # Last, so that a real name cannot be used to get round a pinned argument.
        given = {name: value for name, value in arguments.items() if name not in renamed}
        given |= {real: arguments[name] for name, real in renamed.items() if name in arguments}
        server = self._server(context)
        with once_sent():
            result = await server.call(tool.details["name"], given, context)
            return tool_result(result, tool.details["structured"])


def bind(spec: McpTool, context: BindContext) -> McpBinding | None:
    server, node = spec.mcp, context.node / "mcp"
    if (server.command is None) == (server.url is None):
        hint = "write `command: [PROGRAM, …]` to start one, or `url:` for one that runs"
        context.problems.error(node.key, "an MCP server needs either `command` or `url`", hint)
        return None
    transport = "url" if server.url else "command"
    for key in ("env", "cwd") if server.url else ("headers", "oauth"):
        if (node / key).exists:
            message = f"`{key}` does not go with `{transport}`"
            context.problems.error((node / key).key, message, "remove it")
    try:
        require_extra("mcp", "mcp", "an MCP server")
    except Invalid as error:
        context.problems.error(node.key, str(error))
    words = enumerate(server.command or ())
    return McpBinding(
        cwd=None if server.cwd is None else context.template(server.cwd, node / "cwd"),
        name=context.name,
        spec=spec,
        only=adapt.written_only(spec.only, server.only, "mcp", context)[0],
        folder=context.files.path(context.file).parent,
        argv=[context.template(word, node / "command" / at) for at, word in words],
        env={key: context.template(text, node / "env" / key) for key, text in server.env.items()},
        url=None if server.url is None else checked_url(server.url, node / "url", context),
        headers=checked_headers(server.headers, node / "headers", context),
        oauth=checked_oauth(server, node, context),
    )
