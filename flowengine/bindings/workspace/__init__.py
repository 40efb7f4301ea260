"""A folder as tools: list, read and search, and on request write, edit and a shell."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowengine.bindings import base
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.bindings.workspace import editing, reading, searching
from flowengine.bindings.workspace.definitions import offered
from flowengine.bindings.workspace.folder import Folder, private_paths
from flowengine.bindings.workspace.shell import Shell, try_bubblewrap
from flowengine.spec.local_tools import Workspace, WorkspaceTool
from flowengine.templates import RenderError, Template, Variables
from flowengine.threads import in_thread
from flowengine.values import Json, as_text, texts_in


@dataclass(kw_only=True)
class WorkspaceBinding(base.Binding):
    spec: Workspace
    cwd: Template
    mounts: list[Template]
    env: dict[str, Template]
    sandbox: list[Template]
    beside: Path  # the folder of the workflow file
    #: No other tool could create its folder. The compiler sets it, once it knows them all.
    must_exist: bool = False

    def locate(self, path: str, template: Template, variables: Variables, caller: Path) -> Path:
        """A path is relative to the workflow file, unless it begins with what the caller typed."""
        beside, here = (folder / os.path.expanduser(path) for folder in (self.beside, caller))
        typed = filter(None, texts_in(variables.get("inputs")))
        if not (template.source.startswith("{") and any(map(path.startswith, typed))):
            return beside
        return beside if os.path.exists(beside) and not os.path.exists(here) else here

    def locate_mounts(self, variables: Variables, caller: Path) -> list[tuple[Template, Path]]:
        """An entry may give a list of paths, or none."""
        found = []
        for template in self.mounts:
            value = template.value(variables)
            for item in filter(None, value if isinstance(value, list) else [value]):
                found.append((template, self.locate(as_text(item), template, variables, caller)))
        return found

    def _folder(self, context: ToolContext) -> Folder:
        variables, caller = context.variables, context.directory
        if not (path := self.cwd.text(variables)):
            raise ToolError("The workspace's `path` came out empty.")
        mounts = [mount for _, mount in self.locate_mounts(variables, caller)]
        return Folder(self.locate(path, self.cwd, variables, caller), mounts, private_paths())

    def _shell(self, folder: Folder, context: ToolContext) -> Shell:
        env = {name: value.text(context.variables) for name, value in self.env.items()}
        prefix = [word.text(context.variables) for word in self.sandbox]
        return Shell(folder, self.spec, env, prefix, self.beside, context)

    async def prepare(self, context: ToolContext) -> None:
        has_shell = any(tool.details["action"] == "shell" for tool in self.definitions or ())
        if has_shell and self.spec.sandbox == "bubblewrap":
            root = None
            with suppress(RenderError):  # A sub-workflow's inputs are not known yet.
                root = self._folder(context).root
            await try_bubblewrap(self.spec, root, context)
        folder = self._folder(context)
        if self.must_exist:
            folder.check_exists()
        if has_shell and self.sandbox:
            await self._shell(folder, context).try_prefix()

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        folder, given = self._folder(context), self.accept(tool, arguments)
        folder.check_exists()
        return ToolResult(await self._perform(tool.details["action"], folder, given, context))

    async def _perform(
        self, action: str, folder: Folder, given: Json, context: ToolContext
    ) -> str | Json:
        match action:
            case "list":
                return await searching.list_files(folder, given["pattern"], context)
            case "search":
                return await searching.search(folder, given["pattern"], given["path"], context)
            case "read":
                lines = int(given["offset"]), int(given["limit"])
                return await in_thread(reading.read, folder, given["path"], *lines, context.scrub)
            case "write":
                return await in_thread(editing.write, folder, given["path"], given["text"])
            case "edit":
                change = given["path"], given["old"], given["new"]
                return await in_thread(editing.edit, folder, *change)
            case _:
                return await self._shell(folder, context).run(given["command"])


def _warn_of_idle_keys(spec: Workspace, context: BindContext) -> None:
    node = context.node / "workspace"
    for key in ("sandbox", "network", "mounts", "env"):
        if (node / key).exists and not spec.shell:
            message = f"`{key}` is for the shell, which this workspace lacks"
            context.problems.warn((node / key).key, message, "add `shell: true`, or remove it")
        elif (node / key).exists and key in ("network", "mounts") and spec.sandbox != "bubblewrap":
            message = f"`{key}` has no effect, since the sandbox is not bubblewrap"
            context.problems.warn((node / key).key, message, "remove it")


def bind(spec: WorkspaceTool, context: BindContext) -> base.Binding:
    workspace, node = spec.workspace, context.node / "workspace"
    if workspace.is_hosted:
        from flowengine.bindings.workspace import hosted

        return hosted.bind(spec, context)

    def template(text: str, *path: str | int) -> Template:
        return context.template(text, node.down(path))

    prefix = [] if isinstance(workspace.sandbox, str) else workspace.sandbox
    binding = WorkspaceBinding(
        spec=workspace,
        cwd=template(workspace.path, "path"),
        mounts=[template(path, "mounts", at) for at, path in enumerate(workspace.mounts)],
        env={name: template(value, "env", name) for name, value in workspace.env.items()},
        sandbox=[template(word, "sandbox", at) for at, word in enumerate(prefix)],
        beside=context.files.path(context.file).parent,
    )
    binding.definitions = offered(spec, context)
    _warn_of_idle_keys(workspace, context)
    return binding
