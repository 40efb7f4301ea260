"""Which agents a run comes to, and with what values, as far as its inputs tell."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from flowengine.compiler.plan import Agent, Call, Graph, Group, Step, SubWorkflow, Workflow
from flowengine.templates import RenderError, Variables, holds, render_tree
from flowengine.values import Json


class Foreseen(NamedTuple):
    agent: Agent
    variables: Variables  # It has no `steps`, so a template that reads one fails.
    #: No tool runs before it, which could make a file, and no `on_error` covers its failure.
    is_certain: bool


def foreseen_agents(root: Workflow, inputs: Json, env: Mapping[str, str]) -> Iterator[Foreseen]:
    return _in_graph(root.graph, {"inputs": _filled(root, inputs), "env": env}, True)


def _filled(workflow: Workflow, given: Json) -> Json:
    declared = workflow.inputs.items()
    return {name: schema["default"] for name, schema in declared if "default" in schema} | given


def _runs_tools(step: Step) -> bool:
    match step.action:
        case Agent(tools=tools):
            return bool(tools)
        case Group(graph=graph) | SubWorkflow(workflow=Workflow(graph=graph)):
            return any(map(_runs_tools, graph.steps))
    return isinstance(step.action, Call)


def _after_a_tool(graph: Graph) -> set[str]:
    followers: dict[str, list[str]] = {}
    for step in graph.steps:
        for name in step.needs:
            followers.setdefault(name, []).append(step.name)
    found: set[str] = set()
    waiting = [step.name for step in graph.steps if _runs_tools(step)]
    while waiting:
        later = set(followers.get(waiting.pop(), ())) - found
        found |= later
        waiting += later
    return found


def _in_graph(graph: Graph, variables: Variables, is_certain: bool) -> Iterator[Foreseen]:
    after_a_tool = _after_a_tool(graph)
    for step in graph.steps:
        certain = is_certain and not step.tolerant and step.name not in after_a_tool
        for inner in _variables_of(step, variables):
            match step.action:
                case Agent() as agent:
                    yield Foreseen(agent, inner, certain)
                case Group(graph=steps):
                    yield from _in_graph(steps, inner, certain)
                case SubWorkflow(workflow=workflow, arguments=arguments):
                    inputs = _filled(workflow, {})
                    for name, value in arguments.items():
                        inputs.pop(name, None)
                        inputs.update((name, known) for known in _known(value, inner))
                    inside = {"inputs": inputs, "env": variables["env"]}
                    yield from _in_graph(workflow.graph, inside, certain)


def _known(tree: Any, variables: Variables) -> list[Any]:
    """Its value, or nothing if that depends on a step."""
    with suppress(RenderError):
        return [render_tree(tree, variables)]
    return []


def _variables_of(step: Step, variables: Variables) -> list[Variables]:
    with suppress(RenderError):
        if not holds(step.when, variables):
            return []
    for items in _known(step.for_each.items, variables) if step.for_each else ():
        if step.for_each and isinstance(items, list):
            name = step.for_each.name
            return [{**variables, name: item, "index": index} for index, item in enumerate(items)]
    return [variables]
