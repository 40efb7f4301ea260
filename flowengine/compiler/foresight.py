"""Predicts from a run's inputs which agents it reaches, and with which variables."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from flowengine.compiler.plan import Agent, Call, Graph, Group, Step, SubWorkflow, Workflow
from flowengine.templates import RenderError, Variables, holds, render_tree
from flowengine.values import Json


class Foreseen(NamedTuple):
    agent: Agent
    variables: Variables  # It has no `steps`, so a template that reads one fails.
    #: No tool runs before it, which could make a file, and no `on_error` covers its failure.
    is_certain: bool


def foreseen_agents(root: Workflow, inputs: Json, env: Mapping[str, str]) -> Iterator[Foreseen]:
    return _in_graph(root.graph, {"inputs": _with_defaults(root, inputs), "env": env}, True)


def _with_defaults(workflow: Workflow, given: Json) -> Json:
    declared = workflow.inputs.items()
    return {name: schema["default"] for name, schema in declared if "default" in schema} | given


def _runs_tools(step: Step) -> bool:
    match step.action:
        case Agent() as agent:
            return bool(agent.team_tools)
        case Group(graph=graph) | SubWorkflow(workflow=Workflow(graph=graph)):
            return any(map(_runs_tools, graph.steps))
    return isinstance(step.action, Call)


def _after_a_tool(graph: Graph) -> set[str]:
    dependents: dict[str, list[str]] = {}
    for step in graph.steps:
        for name in step.needs:
            dependents.setdefault(name, []).append(step.name)
    found: set[str] = set()
    waiting = [step.name for step in graph.steps if _runs_tools(step)]
    while waiting:
        later = set(dependents.get(waiting.pop(), ())) - found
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
                    inputs = _with_defaults(workflow, {})
                    for name, value in arguments.items():
                        inputs.pop(name, None)
                        with suppress(RenderError):  # It depends on a step.
                            inputs[name] = render_tree(value, inner)
                    inside = {"inputs": inputs, "env": variables["env"]}
                    yield from _in_graph(workflow.graph, inside, certain)


def _variables_of(step: Step, variables: Variables) -> list[Variables]:
    with suppress(RenderError):
        if not holds(step.when, variables):
            return []
    with suppress(RenderError):
        if step.for_each and isinstance(items := render_tree(step.for_each.items, variables), list):
            name = step.for_each.name
            return [{**variables, name: item, "index": index} for index, item in enumerate(items)]
    return [variables]
