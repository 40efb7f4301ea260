"""What a binding is given, and the tools that it offers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from flowengine.bindings.base import Definition, ToolContext, ToolError
from flowengine.compiler.plan import Tool, ToolUse, Workflow
from flowengine.runtime.gate.credential_uses import credential_uses
from flowengine.runtime.gate.input_fields import texts_under
from flowengine.runtime.gate.session import Session
from flowengine.runtime.halts import failure
from flowengine.runtime.tool_call import Caller, Offered
from flowengine.templates import RenderError
from flowengine.text import suggest
from flowengine.trace.events import ToolsDefined
from flowengine.values import Json


class Bindings:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._definitions: dict[Tool, list[Definition]] = {}
        self._listed: dict[Tool, list[Definition]] = {}  # by servers, before the run began
        self._passed = credential_uses(session.plan).passed

    def context(self, tool: Tool, inputs: Json, at: str = "", **call: Any) -> ToolContext:
        session, environment = self._session, self._session.environment
        if inputs is session.started.inputs:
            inputs = environment.tool_inputs
        for workflow in self._passed:
            if isinstance(workflow, Workflow) and workflow.tools.get(tool.name) is tool:
                inputs = self.with_credentials(workflow, inputs)
        known = {"inputs": inputs, "env": environment.tool_env, "secrets": environment.secrets}
        call |= {"now": session.now}
        directory, resources = session.plan.files.directory, session.connections.resources
        of_run = environment.scrub.text, session.started.run, at, environment.deps
        return ToolContext(known | call, directory, tool.spec.timeout, resources, *of_run)

    def with_credentials(self, receiver: Tool | Workflow, given: Json) -> Json:
        """Arguments or inputs, with the credentials for which a step has passed placeholders."""
        given = dict(given)
        for name, shown, real in self._credentials_in(receiver, given):
            given[name] = given[name].replace(shown, real)
        return given

    def with_placeholders(self, workflow: Workflow, inputs: Json) -> Json:
        """Inputs as the workflow's steps may see them, since a pin holds the credential itself."""
        inputs = dict(inputs)
        for name, shown, real in self._credentials_in(workflow, inputs):
            inputs[name] = shown.join(p.replace(real, shown) for p in inputs[name].split(shown))
        return inputs

    def _credentials_in(
        self, receiver: Tool | Workflow, given: Json
    ) -> Iterator[tuple[str, str, str]]:
        """The name of each that may hold one, with what the trace shows and what tools get."""
        environment = self._session.environment
        shown = {"env": environment.env, "inputs": self._session.started.inputs}
        real = {"env": environment.tool_env, "inputs": environment.tool_inputs}
        for name, variables in self._passed.get(receiver, {}).items():
            for space, key in sorted(variables):
                seen, sent = (texts_under(key, values[space]).get(key) for values in (shown, real))
                if seen and sent and isinstance(given.get(name), str):
                    yield name, seen, sent

    async def reach_servers(self) -> None:
        session, mode = self._session, self._session.mode
        for tool in session.plan.root.tools.values():
            is_new = tool in session.plan.used_tools and tool.id not in session.state.tools
            is_remote = tool.definitions is None and mode.stubs.definitions(tool) is None
            if tool.binding and is_remote and is_new and mode.live_models:
                self._listed[tool] = await self._connect(tool, session.started.inputs, "")
        for tool in session.plan.used_tools:
            if mode.live_tools and mode.stubs.is_reached(tool):
                await self._prepare(tool)

    async def _prepare(self, tool: Tool) -> None:
        is_root = tool in self._session.plan.root.tools.values()
        try:
            if tool.binding:
                await tool.binding.prepare(
                    self.context(tool, self._session.started.inputs if is_root else {})
                )
        except (ToolError, RenderError) as error:
            if is_root or isinstance(error, ToolError):
                message = self._session.environment.scrub.text(f"cannot use `{tool.name}`: {error}")
                raise failure(message, "", tool.node.key, external=True) from None

    async def offered(self, caller: Caller, uses: Sequence[ToolUse]) -> dict[str, Offered]:
        found: dict[str, Offered] = {}
        for tool, only in uses:
            if tool not in self._definitions:
                self._definitions[tool] = await self._as_first_seen(caller, tool)
            names = {definition.name: definition for definition in self._definitions[tool]}
            if only and only not in names:
                message = f"there is no tool `{only}`: {suggest(only, names, 'tools')}"
                raise failure(message, caller.scope.at, tool.node.key)
            for name in [only] if only else names:
                if found.setdefault(name, Offered(tool, names[name])).tool is not tool:
                    message = f"two bindings give a tool named `{name}`; rename one"
                    raise failure(message, caller.scope.at, tool.node.key)
        return found

    async def _as_first_seen(self, caller: Caller, tool: Tool) -> list[Definition]:
        """A conversation cannot change its tools, so the run keeps them."""
        session, source = self._session, self._session.mode.source
        known = session.state.tools.get(tool.id)
        can_define = tool.definitions is not None or session.mode.live_models
        if known is None and source and not (source.edited and can_define):
            known = source.state.tools.get(tool.id)
        if known is None:
            found = await self._define(caller, tool)
            known = session.environment.scrub.value([asdict(definition) for definition in found])
        if tool.id not in session.state.tools:
            session.record(ToolsDefined(binding=tool.id, tools=known))
        return [Definition(**fields) for fields in session.state.tools[tool.id]]

    async def _define(self, caller: Caller, tool: Tool) -> list[Definition]:
        mode, scope = self._session.mode, caller.scope
        if tool.definitions is not None:
            return tool.definitions
        if (stubbed := mode.stubs.definitions(tool)) is not None:
            return stubbed
        if not (tool.binding and mode.live_tools):
            raise self._session.source.lacks(
                scope, scope.at, f"use of `{tool.name}`", tool.node.key
            )
        return self._listed.get(tool) or await self._connect(tool, caller.inputs, scope.at)

    async def _connect(self, tool: Tool, inputs: Json, step: str) -> list[Definition]:
        assert tool.binding
        try:
            return await tool.binding.connect(self.context(tool, inputs))
        except (ToolError, RenderError) as error:
            message = self._session.environment.scrub.text(f"cannot reach `{tool.name}`: {error}")
            raise failure(message, step, tool.node.key, external=True) from None
