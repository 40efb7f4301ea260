"""The keys of the bindings that run on this machine, besides `python`."""

from typing import Annotated, Literal

from pydantic import Field

from flowengine.spec.fields import Model, Names, key
from flowengine.spec.tools import Argv, ToolSpec
from flowengine.values import Json

ExitCode = Annotated[int, Field(ge=0, le=255)]


class FunctionTool(ToolSpec):
    function: Literal[True] = key("`true`: a Python program gives the function.", ...)


class CommandTool(ToolSpec):
    command: Argv = key("The program and its arguments. There is no shell.", ...)
    input_schema: Json | None = key("A JSON Schema for `args`, or `{file: PATH}`.")
    stdin: str | None = key("Text for the program's standard input.")
    env: dict[str, str] = key("Variables on top of a minimal environment.", {})
    cwd: str | None = key("Where it runs; by default in the caller's directory.")
    ok_exit_codes: list[ExitCode] = key(
        "Statuses besides 0 with which it may end, such as [1].", []
    )


class WorkflowTool(ToolSpec):
    workflow: str = key("The path of a workflow. Its inputs are the tool's arguments.", ...)


class Workspace(Model):
    path: str = key("The folder. No tool reaches outside it. Only --managed does without one.", "")
    write: bool = key("Offer `write` and `edit`, and let the shell change the folder.", False)
    shell: bool = key("Offer `shell`, which runs a command in the sandbox.", False)
    sandbox: Literal["bubblewrap", "none"] | Argv = key(
        "What confines the shell: `bubblewrap`, arguments to put in front, or `none`.", "bubblewrap"
    )
    network: bool = key("Let the shell reach the network.", False)
    mounts: Names = key("Further paths that the shell may read, such as a virtualenv.", [])
    env: dict[str, str] = key("The shell's variables, on top of a minimal environment.", {})
    only: Names | None = key("The same as `only` beside `workspace`.")

    @property
    def is_hosted(self) -> bool:
        return "path" not in self.model_fields_set


class WorkspaceTool(ToolSpec):
    workspace: Workspace = key("A folder. Its tools are named `BINDING__read` and so on.", ...)
    only: Names | None = key("The tools to offer, such as `[read, search]`; by default all.")


class SkillsTool(ToolSpec):
    skills: str = key("The path of a folder of Agent Skills, which the model loads on demand.", ...)


class AgentTool(ToolSpec):
    agent: str = key("An entry of `agents`. It takes a `task`, in a conversation of its own.", ...)
