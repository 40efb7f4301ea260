"""A workflow's tools outside any run, for `flow tools` and `flow validate --connect`."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from flowengine.bindings.base import Definition
from flowengine.compiler.given_inputs import read_arguments, read_inputs
from flowengine.compiler.plan import Agent, Call, Graph, Group, Plan, Tool, ToolUse, Workflow
from flowengine.compiler.tool_sizes import check_tool_sizes
from flowengine.errors import Invalid
from flowengine.runtime.gate.environment import Connections, Environment
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.modes import Live
from flowengine.runtime.gate.people import Human
from flowengine.runtime.halts import Halt
from flowengine.runtime.tool_call import Caller, Offered, ToolCall, no_workflow
from flowengine.schemas import schema_errors
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Place
from flowengine.text import suggest
from flowengine.trace.events import FORMAT, Decided, RunStarted, ToolFinished, Waiting
from flowengine.trace.journal import Journal
from flowengine.values import Json, as_text


class Unreachable(Exception):
    """A server did not give its tools."""


class _Operator(Human):
    """Whoever types a call has approved it."""

    async def decide(self, waiting: Waiting) -> Decided:
        return Decided(at=waiting.at, verdict="approve")


def _named_by(tool: Tool, root: str, names: Collection[str]) -> list[str]:
    written = as_text(tool.node.value)
    return [name for name in names if re.search(rf"\b{root}\W+{re.escape(name)}\b", written)]


def _missing_inputs(workflow: Workflow, tool: Tool, given: Json) -> list[str]:
    needed = _named_by(tool, "inputs", workflow.inputs)
    return [name for name in needed if name not in given and "default" not in workflow.inputs[name]]


def environment_for(
    plan: Plan, workflow: Workflow, tool: Tool, given: Json, uses_it: bool = True
) -> tuple[Environment, Json]:
    """With the inputs. Only the inputs, variables and secrets that the tool reads must be there."""
    declared, problems = workflow.inputs, Diagnostics()
    for name in _missing_inputs(workflow, tool, given) if uses_it else []:
        message = f"`{tool.name}` reads the input `{name}`"
        problems.error(tool.node.key, message, f"pass `-i {name}=VALUE`")
    for name in given.keys() & declared.keys():
        for mismatch in schema_errors(given[name], declared[name]):
            problems.error((workflow.node / "inputs" / name).key, f"`{name}`: {mismatch}")
    problems.raise_errors()
    variables = _named_by(tool, "env", plan.env) if uses_it else []
    needed = _named_by(tool, "secrets", plan.secrets) if uses_it else []
    secrets = {n: place for n, place in plan.secrets.items() if n in needed or os.getenv(n)}
    needs = replace(plan, env={name: plan.env[name] for name in variables}, secrets=secrets)
    inputs = {name: s["default"] for name, s in declared.items() if "default" in s} | given
    return Environment(needs, {}, inputs, models=False), inputs


class Toolbox:
    """Calls pass the gate as those of a run do, but nothing is stored."""

    def __init__(self, plan: Plan, workflow: Workflow, given: Json, connections: Connections):
        self._plan, self._workflow, self._connections = plan, workflow, connections
        self._given = given

    def _gate(self, tool: Tool, *, uses_it: bool) -> tuple[Gate, Caller]:
        plan, run = self._plan, os.urandom(6).hex()
        environment, inputs = environment_for(plan, self._workflow, tool, self._given, uses_it)
        started = RunStarted(
            format=FORMAT, run=run, name="", workflow="", inputs=inputs, sources={}
        )
        journal, human = Journal(None, []), _Operator()
        gate = Gate(plan, Live(), started, environment, journal, self._connections, human)
        return gate, Caller(gate.scope((), "", {}), inputs, no_workflow)

    async def offered(self, tool: Tool) -> dict[str, Offered]:
        """Raises Invalid or Unreachable."""
        if tool.kind == "function":
            about = tool.spec.description or "A Python program gives its function."
            return {tool.name: Offered(tool, Definition(tool.name, about, {"type": "object"}))}
        gate, caller = self._gate(tool, uses_it=tool.definitions is None)
        try:
            return await gate.offered(caller, [ToolUse(tool, None)])
        except Halt as halt:
            raise Unreachable(halt.message) from None

    async def find(self, name: str) -> Offered:
        """A tool by the name that the model calls it. Only its own server is started."""
        known: dict[str, Offered] = {}
        for tool in self._workflow.tools.values():
            if not tool.is_a_server or name.startswith(f"{tool.name[:55]}_"):
                known |= await self.offered(tool)
        if name not in known:
            servers = [f"{t.name}__…" for t in self._workflow.tools.values() if t.is_a_server]
            names = [*known, *(s for s in servers if not name.startswith(s[:-1]))]
            raise Invalid(f"There is no tool `{name}`: {suggest(name, names, 'tools')}.")
        return known[name]

    async def call(self, offered: Offered, pairs: Sequence[str]) -> ToolFinished:
        """`pairs` are the arguments, each as NAME=VALUE."""
        schema, name = offered.as_seen().get("input_schema", {}), offered.definition.name
        if offered.tool.kind == "function":
            raise Invalid(f"Only a Python program has the function of `{name}`. Call it there.")
        arguments, place = read_arguments(schema, pairs, "-a"), offered.tool.node.key
        gate, caller = self._gate(offered.tool, uses_it=True)
        call = ToolCall("call1", name, arguments, {name: offered}, place)
        return await gate.call_tool(caller, call)


def _uses(graph: Graph) -> Iterator[tuple[ToolUse, Place]]:
    for step in graph.steps:
        if isinstance(step.action, Group):
            yield from _uses(step.action.graph)
        elif isinstance(step.action, Call):
            yield step.action.use, (step.node / "call").place
        elif isinstance(step.action, Agent):
            yield from ((use, (step.node / "tools").place) for use in step.action.team_tools)


async def check_servers(
    plan: Plan, pairs: Sequence[str], problems: Diagnostics, connections: Connections
) -> list[tuple[str, int]]:
    """Reach each MCP server, and find the tools that steps name. Gives how many each one has."""
    reached = []
    listed: dict[Tool, list[Definition]] = {}
    for workflow in plan.workflows:
        given = read_inputs(workflow.inputs, pairs, None) if workflow is plan.root else {}
        toolbox = Toolbox(plan, workflow, given, connections)
        for tool in (tool for tool in workflow.tools.values() if tool.is_a_server):
            if workflow is not plan.root and _missing_inputs(workflow, tool, given):
                message = f"`{tool.name}` is not reached: it reads an input that a run gives"
                problems.warn(tool.node.key, message, "validate this file itself, with `-i`")
                continue
            try:
                offered = await toolbox.offered(tool)
            except Unreachable as error:
                problems.error(tool.node.key, str(error))
                continue
            reached.append((tool.name, len(offered)))
            listed[tool] = [found.definition for found in offered.values()]
            for use, place in _uses(workflow.graph):
                if use.tool is tool and use.only and use.only not in offered:
                    hint = suggest(use.only, offered, "tools")
                    problems.error(place, f"unknown tool `{use.only}`", hint)
    for agent in plan.agents:
        if any(use.tool in listed for use in agent.tools):
            check_tool_sizes(agent, problems, listed)
    return reached
