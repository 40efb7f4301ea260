"""Finds the binding that `flow login` names, and signs in or out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from flowengine.bindings.base import ToolError
from flowengine.bindings.mcp import McpBinding
from flowengine.compiler.given_inputs import read_inputs
from flowengine.compiler.plan import Plan, Tool, Workflow
from flowengine.errors import Invalid
from flowengine.runs.toolbox import Unreachable, environment_for
from flowengine.spec.diagnostics import Diagnostics
from flowengine.templates import RenderError
from flowengine.text import listed, suggest


def _uses_oauth(tool: Tool) -> bool:
    return isinstance(tool.binding, McpBinding) and tool.binding.oauth is not None


def _find(plan: Plan, written: str) -> tuple[Workflow, Tool]:
    """`written` is NAME, or FILE:NAME for that of one sub-workflow."""
    file, _, name = written.rpartition(":")
    tools = [(w, tool) for w in plan.workflows for tool in w.tools.values()]
    if file:
        tools = [(w, tool) for w, tool in tools if w.file == plan.files.name_of(file)]
    named = {w.file: (w, tool) for w, tool in tools if tool.name == name}
    usable = {file: found for file, found in named.items() if _uses_oauth(found[1])}
    if plan.root.file in usable or len(usable) == 1:
        return usable.get(plan.root.file) or usable.popitem()[1]
    if usable:
        choices = listed([f"{file}:{name}" for file in usable])
        raise Invalid(f"Several sub-workflows have a binding `{name}`. Name one: {choices}.")
    problems = Diagnostics()
    for _, tool in named.values():
        hint = "only an `mcp` binding with `url` and `oauth: true` signs in"
        problems.error(tool.node.key, f"`{name}` has no `oauth`", hint)
    problems.raise_errors()
    names = [tool.name for _, tool in tools if _uses_oauth(tool)]
    hint = suggest(name, names, "bindings with `oauth`") if names else "none there has `oauth`"
    raise Invalid(f"{file or plan.root.file} has no binding `{name}`: {hint}.")


class Login:
    """Raises Invalid, and its methods Unreachable."""

    def __init__(self, plan: Plan, name: str, pairs: Sequence[str]) -> None:
        workflow, tool = _find(plan, name)
        assert isinstance(tool.binding, McpBinding)
        given = read_inputs(workflow.inputs, pairs, None)
        for unknown in given.keys() - workflow.inputs.keys():
            hint = suggest(unknown, workflow.inputs, "inputs")
            raise Invalid(f"There is no input `{unknown}`: {hint}.")
        server = replace(tool, node=tool.node / "mcp")  # What only a call reads is not needed.
        environment, inputs = environment_for(plan, workflow, server, given)
        variables = {"inputs": inputs, "env": environment.tool_env, "secrets": environment.secrets}
        self._scrub, self._where = environment.scrub.text, f"{tool.node.key}: `{tool.name}`"
        try:
            sign_in = tool.binding.sign_in(variables)
        except (ToolError, RenderError) as error:
            raise Invalid(self._scrub(f"{self._where}: {error}")) from None
        assert sign_in
        self._sign_in = sign_in

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            raise Unreachable(self._scrub(f"{self._where} cannot {action}: {error}")) from None

    async def log_in(self, say: Callable[[str], None], port: int, browser: bool) -> bool:
        """Whether the sign-in can be refreshed."""
        from flowengine.bindings.mcp_login import log_in

        with self._trying("sign in"):
            return await log_in(self._sign_in, say, port, browser)

    async def log_out(self) -> bool | None:
        """Whether the server revoked the tokens; None if there were none."""
        from flowengine.bindings.mcp_login import log_out

        with self._trying("sign out"):
            return await log_out(self._sign_in)
