"""The tools and steps that a case names, looked up in its workflow."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from flowengine.compiler.plan import (
    TRANSFER,
    Agent,
    Call,
    Graph,
    Group,
    Plan,
    Step,
    SubWorkflow,
    Tool,
)
from flowengine.compiler.shapes import ANY, Shape, shape_of
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Place
from flowengine.testing.failures import shown
from flowengine.testing.patterns import matches
from flowengine.text import suggest
from flowengine.trace.events import ToolStarted

_COUNTED = re.compile(r"(round|turn|call|message|guard)\d+")
_ITEM = re.compile(r"\[\d+\]$")


class CallPattern(NamedTuple):
    """`NAME`, or `NAME: {ARGUMENTS}`."""

    tool: str
    arguments: YamlNode | None
    place: Place

    def matches(self, call: ToolStarted) -> bool:
        is_tool = f"{call.tool}__".startswith(f"{self.tool}__")
        return is_tool and (self.arguments is None or matches(self.arguments, call.arguments))

    def __str__(self) -> str:
        return f"`{self.tool}`" + (f" with {shown(self.arguments.value)}" if self.arguments else "")


def path_matches(path: str, address: str) -> bool:
    """A path is an address that may leave out items, rounds, turns and calls."""
    rest = path.split("/")
    for segment in address.split("/"):
        if rest and rest[0] in (segment, _ITEM.sub("", segment)):
            del rest[0]
        elif not _COUNTED.fullmatch(segment):
            return False
    return not rest


def closest_path(paths: Iterable[str], address: str) -> str | None:
    """The most specific of the paths that match an address."""
    return max((path for path in paths if path_matches(path, address)), key=len, default=None)


class Targets:
    def __init__(self, plan: Plan, problems: Diagnostics) -> None:
        self.plan, self.problems = plan, problems
        self.bindings = [tool for flow in plan.workflows for tool in flow.tools.values()]
        self._targets = {name: None for agent in plan.agents for name in agent.handoffs}

    def tools(self, name: str, place: Place) -> list[Tool]:
        """The bindings that have this name or give a tool of it. Reports it if there are none."""
        found = [tool for tool in self.bindings if _gives(tool, name)]
        if not (found or self._is_transfer(name)):
            known = dict.fromkeys(known for tool in self.bindings for known in _names(tool))
            self.problems.error(place, f"unknown tool `{name}`", suggest(name, known, "tools"))
        return found

    def _is_transfer(self, name: str) -> bool:
        return name.startswith(TRANSFER) and name.removeprefix(TRANSFER) in self._targets

    def agent(self, name: str, place: Place) -> bool:
        """Whether a conversation can be handed to it. Reports it if not."""
        if name not in self._targets:
            hint = suggest(name, self._targets, "agents") if self._targets else None
            self.problems.error(place, f"no agent hands off to `{name}`", hint)
        return name in self._targets

    def arguments(self, name: str) -> Shape:
        found = [d for tool in self.bindings for d in tool.definitions or () if d.name == name]
        return shape_of(found[0].input_schema) if len(found) == 1 else ANY

    def call(self, node: YamlNode) -> CallPattern | None:
        name, arguments, place = node.value, None, node.place
        if isinstance(node.value, dict) and len(node.value) == 1:
            name = next(iter(node.value))
            given = node / name
            arguments, place = None if given.value is None else given, given.key
        if not isinstance(name, str) or not isinstance(arguments and arguments.value, dict | None):
            hint = "write `NAME`, or `NAME: {ARGUMENT: VALUE}`, and several calls as a list"
            self.problems.error(node.place, "this is not a tool call", hint)
            return None
        is_known = self.tools(name, place) or self._is_transfer(name)
        return CallPattern(name, arguments, place) if is_known else None

    def step(self, path: str, place: Place, kind: str | None = None) -> None:
        """Report an error unless a path such as `refine/round2/draft` names a step."""
        inside: dict[str, Step | Graph] = {step.name: step for step in self.plan.root.graph.steps}
        found: Step | Graph | None = None
        for segment in path.split("/"):
            name = _ITEM.sub("", segment)
            if name not in inside and found and _COUNTED.fullmatch(segment):
                continue
            if name not in inside:
                known = inside if found else _paths(self.plan.root.graph)
                self.problems.error(place, f"unknown step `{name}`", suggest(name, known, "steps"))
                return
            found = inside[name]
            inside = _inside(found)
            if name != segment and not (isinstance(found, Step) and found.for_each):
                self.problems.error(place, f"`{name}` has no `for_each`", f"write `{name}`")
                return
        if isinstance(found, Step) and kind in (None, found.kind):
            return
        hint = f"name a step inside it, such as `{path}/{next(iter(inside))}`" if inside else None
        noun = f"an {kind} step" if kind else "a step"
        self.problems.error(place, f"`{path}` is not {noun}", hint)


def _names(tool: Tool) -> list[str]:
    return [tool.name, *(definition.name for definition in tool.definitions or ())]


def _gives(tool: Tool, name: str) -> bool:
    """Only a server can tell the names of its tools."""
    return name in _names(tool) or (tool.is_a_server and name.startswith(f"{tool.name}__"))


def _inside(outer: Step | Graph) -> dict[str, Step | Graph]:
    match outer if isinstance(outer, Graph) else outer.action:
        case Graph(steps=steps) | Group(graph=Graph(steps=steps)):
            return {step.name: step for step in steps}
        case SubWorkflow(workflow=workflow):
            return _inside(workflow.graph)
        case Agent() as agent:
            return {tool.name: tool.workflow.graph for tool, _ in agent.team_tools if tool.workflow}
        case Call(use=use) if use.tool.workflow:
            return {use.tool.name: use.tool.workflow.graph}
    return {}


def _paths(graph: Graph) -> list[str]:
    found = []
    for step in graph.steps:
        inner = _paths(step.action.graph) if isinstance(step.action, Group) else []
        found += [step.name, *(f"{step.name}/{path}" for path in inner)]
    return found
