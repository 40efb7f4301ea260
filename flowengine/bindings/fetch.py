"""Web pages of the listed hosts, as a tool."""

from dataclasses import dataclass

from flowengine.bindings.base import (
    BindContext,
    Binding,
    Definition,
    ToolContext,
    ToolError,
    ToolResult,
)
from flowengine.bindings.fetch_hosts import BadHost, Host, parse_host
from flowengine.spec.network_tools import FetchTool
from flowengine.templates import Template
from flowengine.values import Json


@dataclass
class FetchBinding(Binding):
    hosts: list[Template]

    def _hosts(self, context: ToolContext) -> list[Host]:
        try:
            return [parse_host(entry.text(context.variables)) for entry in self.hosts]
        except BadHost as error:
            raise ToolError(f"In `hosts`, {error.message}; {error.hint}.") from None

    async def prepare(self, context: ToolContext) -> None:
        self._hosts(context)

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        from flowengine.bindings.fetch_request import fetch

        return await fetch(arguments["url"], self._hosts(context), context)


def bind(spec: FetchTool, context: BindContext) -> FetchBinding:
    node, entries = context.node / "fetch" / "hosts", spec.fetch.hosts
    if not entries:
        hint = "list some, as in `[docs.python.org]`"
        context.problems.error(node.place, "`hosts` names no host", hint)
    hosts = []
    for at, entry in enumerate(entries):
        here = node / at if isinstance(node.value, list) else node
        hosts.append(context.template(entry, here))
        try:
            if hosts[-1].is_literal:
                parse_host(entry)
        except BadHost as error:
            context.problems.error(here.place, error.message, error.hint)
    about = "The whole URL, with `https://` or `http://`."
    if all(host.is_literal for host in hosts):
        about += f" Its host must match one of: {', '.join(entries)}"
    schema = {
        "type": "object",
        "properties": {"url": {"type": "string", "description": about}},
        "required": ["url"],
        "additionalProperties": False,
    }
    description = "Read a URL with GET. A web page comes as Markdown, and text or JSON as it is."
    binding = FetchBinding(hosts)
    binding.definitions = [Definition(context.name, description, schema, only_reads=True)]
    return binding
