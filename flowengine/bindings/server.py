"""A tool that the provider runs, such as web search."""

import re

from flowengine.bindings.base import Binding, Definition, Site, Surroundings, ToolError, ToolResult
from flowengine.spec.tools import ServerTool
from flowengine.values import Json

_RUN_BY_THE_CLIENT = ("bash", "text_editor", "memory", "computer", "browser")


class ServerBinding(Binding):
    async def call(
        self, tool: Definition, arguments: Json, surroundings: Surroundings
    ) -> ToolResult:
        raise ToolError(f"`{tool.name}` is run by the model's provider, and cannot be called here.")


def bind(spec: ServerTool, site: Site) -> Binding | None:
    kind = spec.server.get("type")
    if not isinstance(kind, str):
        mend = "write it as `server: {type: web_search_20260318}`"
        site.faults.error((site.spot / "server").key, "a server tool needs a `type`", mend)
        return None
    if kind.startswith(_RUN_BY_THE_CLIENT):
        message = f"the provider defines `{kind}`, but does not run it"
        mend = "bind a `python` or `command` tool"
        site.faults.error((site.spot / "server" / "type").place, message, mend)
    for key in ("approval", "with", "timeout", "max_result"):
        if (site.spot / key).exists:
            message = f"`{key}` cannot apply to a tool that the provider runs"
            site.faults.error((site.spot / key).key, message, "remove it")
    # The API fixes each server tool's name: its type without the date.
    name = str(spec.server.get("name") or re.sub(r"_\d{8}$", "", kind))
    binding = ServerBinding()
    binding.definitions = [Definition(name, "", {}, server={**spec.server, "name": name})]
    return binding
