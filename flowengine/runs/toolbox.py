"""A workflow's tools outside any run, for `flow tools` and `flow validate --connect`."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NoReturn

from flowengine.compiler.plan import Plan, Tool, ToolUse, Workflow
from flowengine.errors import Invalid
from flowengine.runtime.gate.environment import Connections, Environment, Human
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.modes import Mode
from flowengine.runtime.gate.tools import Offered, ToolCalls
from flowengine.runtime.halts import Halt
from flowengine.runtime.limit_scope import LimitScope
from flowengine.schemas import schema_errors
from flowengine.spec.diagnostics import Diagnostics
from flowengine.text import suggest
from flowengine.trace.events import Decided, ToolFinished, Waiting
from flowengine.trace.journal import Journal
from flowengine.trace.state import RunState
from flowengine.values import Json, as_text


class Unreachable(Exception):
    """A server did not give its tools."""


class _Caller(Human):
    """Whoever types a call has approved it."""

    async def decide(self, waiting: Waiting) -> Decided:
        return Decided(at=waiting.at, verdict="approve")


def _refuse_workflow(tool: Tool, at: str, inputs: Json) -> NoReturn:
    assert tool.workflow
    raise Invalid(f"`{tool.name}` is a workflow. Run it with: flow run {tool.workflow.file}")


def _named_by(tool: Tool, root: str, names: Collection[str]) -> list[str]:
    written = as_text(tool.node.value)
    return [name for name in names if re.search(rf"\b{root}\W+{re.escape(name)}\b", written)]


def missing_inputs(workflow: Workflow, tool: Tool, given: Json) -> list[str]:
    needed = _named_by(tool, "inputs", workflow.inputs)
    return [name for name in needed if name not in given and "default" not in workflow.inputs[name]]


class Toolbox:
    """Calls pass the gate as those of a run do, but nothing is stored."""

    def __init__(self, plan: Plan, workflow: Workflow, given: Json, connections: Connections):
        self._plan, self._workflow, self._connections = plan, workflow, connections
        self._given = given

    def _calls(self, tool: Tool, *, uses_it: bool) -> ToolCalls:
        """Only the inputs, variables and secrets that this tool reads must be there."""
        plan, declared, problems = self._plan, self._workflow.inputs, Diagnostics()
        for name in missing_inputs(self._workflow, tool, self._given) if uses_it else ():
            message = f"`{tool.name}` reads the input `{name}`"
            problems.error(tool.node.key, message, f"pass `-i {name}=VALUE`")
        for name in self._given.keys() & declared.keys():
            for mismatch in schema_errors(self._given[name], declared[name]):
                problems.error((self._workflow.node / "inputs" / name).key, f"`{name}`: {mismatch}")
        problems.raise_errors()
        variables = _named_by(tool, "env", plan.env) if uses_it else []
        needed = _named_by(tool, "secrets", plan.secrets) if uses_it else []
        secrets = {n: place for n, place in plan.secrets.items() if n in needed or os.getenv(n)}
        needs = replace(plan, env={name: plan.env[name] for name in variables}, secrets=secrets)
        inputs = {
            name: s["default"] for name, s in declared.items() if "default" in s
        } | self._given
        gate = Gate(
            run=os.urandom(6).hex(),
            plan=plan,
            inputs=inputs,
            mode=Mode(),
            journal=Journal(None, [], 0),
            own=RunState([]),
            environment=Environment(needs, {}, inputs, models=False),
            connections=self._connections,
            human=_Caller(),
        )
        return ToolCalls(gate, LimitScope(None, "", {}, gate.own[""]), inputs, _refuse_workflow)

    async def offered(self, tool: Tool, only: str | None = None) -> dict[str, Offered]:
        """Raises Invalid or Unreachable."""
        calls = self._calls(tool, uses_it=tool.definitions is None)
        try:
            return await calls.offered([ToolUse(tool, only)])
        except Halt as halt:
            raise Unreachable(halt.message) from None

    async def find(self, name: str) -> Offered:
        """A tool by the name that the model calls it. Only its own server is started."""
        known: dict[str, Offered] = {}
        for tool in self._workflow.tools.values():
            if tool.definitions is not None or name.startswith(f"{tool.name[:55]}_"):
                known |= await self.offered(tool)
        if name not in known:
            servers = [f"{t.name}__…" for t in self._workflow.tools.values() if not t.definitions]
            names = [*known, *(s for s in servers if not name.startswith(s[:-1]))]
            raise Invalid(f"There is no tool `{name}`: {suggest(name, names, 'tools')}.")
        return known[name]

    async def call(self, offered: Offered, arguments: Json) -> ToolFinished:
        calls, name = self._calls(offered.tool, uses_it=True), offered.definition.name
        return await calls.call("call1", name, arguments, {name: offered}, offered.tool.node.key)
