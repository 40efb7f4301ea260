"""A workspace with no `path`: the toolset of a hosted session, which runs its calls itself."""

from collections.abc import Iterable

from flowengine.bindings import base
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolResult
from flowengine.bindings.workspace.definitions import offered
from flowengine.spec.local_tools import WorkspaceTool
from flowengine.values import Json

_HOSTED_NAMES = {"list": "glob", "search": "grep", "shell": "bash"}
_LOCAL_ARGUMENTS = {
    "file_path": "path",
    "content": "text",
    "old_string": "old",
    "new_string": "new",
}


def hosted_names(definitions: Iterable[Definition]) -> dict[str, str]:
    """By the session's name for each tool, the workflow's."""
    actions = {tool.details["action"]: tool.name for tool in definitions}
    return {_HOSTED_NAMES.get(action, action): name for action, name in actions.items()}


def local_arguments(arguments: Json) -> Json:
    """So that one condition for approval fits both kinds of workspace."""
    return {_LOCAL_ARGUMENTS.get(name, name): value for name, value in arguments.items()}


class HostedBinding(base.Binding):
    """Only a call that the session asks about comes here. Its result is the confirmation."""

    def accept(self, tool: Definition, arguments: Json) -> Json:
        return arguments

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        return ToolResult("The hosted session may run this call.")


def bind(spec: WorkspaceTool, context: BindContext) -> HostedBinding:
    node, files = context.node / "workspace", context.files
    if not (files.is_managed or files.offline or files.is_recorded(context.file)):
        hint = "add `path`, or pass --managed to use a hosted session's own folder"
        context.problems.error(node.key, "this workspace has no `path`", hint)
    keys = [node / key for key in ("sandbox", "mounts", "env")]
    for key in (*keys, *(context.node / key for key in ("with", "timeout", "max_result"))):
        if key.exists:
            message = f"`{key.path[-1]}` cannot apply to a hosted workspace"
            context.problems.error(key.key, message, "remove it, or add `path`")
    binding = HostedBinding()
    binding.definitions = offered(spec, context)
    return binding
