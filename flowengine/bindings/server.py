"""A tool that the provider runs, such as web search."""

import re

from flowengine.bindings import base
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.spec.network_tools import ServerTool
from flowengine.values import Json

_RUN_BY_THE_CLIENT = ("bash", "text_editor", "memory", "computer", "browser")


class ServerBinding(base.Binding):
    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        raise ToolError(f"`{tool.name}` is run by the model's provider, and cannot be called here.")


def bind(spec: ServerTool, context: BindContext) -> ServerBinding | None:
    kind = spec.server.get("type")
    if not isinstance(kind, str):
        hint = "write it as `server: {type: web_search_20260318}`"
        context.problems.error((context.node / "server").key, "a server tool needs a `type`", hint)
        return None
    if kind.startswith(_RUN_BY_THE_CLIENT):
        message = f"the provider defines `{kind}`, but does not run it"
        hint = "bind a `python` or `command` tool"
        context.problems.error((context.node / "server" / "type").place, message, hint)
    for key in ("approval", "with", "timeout", "max_result"):
        if (context.node / key).exists:
            message = f"`{key}` cannot apply to a tool that the provider runs"
            context.problems.error((context.node / key).key, message, "remove it")
    # The API fixes each server tool's name: its type without the date. A toolset takes none.
    undated = re.sub(r"_\d{8}$", "", kind)
    if undated.endswith("_toolset"):
        name, sent = context.name, {k: v for k, v in spec.server.items() if k != "name"}
    else:
        name = str(spec.server.get("name") or undated)
        sent = {**spec.server, "name": name}
    binding = ServerBinding()
    binding.definitions = [Definition(name, "", {}, server=sent)]
    return binding
