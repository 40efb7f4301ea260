"""A plan as plain data, for the trace and for drawing."""

from collections.abc import Iterator
from typing import Any

from flowengine.compiler.plan import (
    Agent,
    Call,
    Graph,
    Group,
    Limits,
    Plan,
    Step,
    SubWorkflow,
    ToolUse,
)
from flowengine.spec.source import Place
from flowengine.templates import Template
from flowengine.trace.events import AgentOutline, GuardOutline, StepOutline
from flowengine.values import Json, as_text


def limit_values(limits: Limits) -> Json:
    return {key: limit.value for key, limit in limits.items()}


def outline(plan: Plan) -> list[StepOutline]:
    """The steps of every file, those of the root first."""
    return [step for flow in plan.workflows for step in _steps(flow.graph, flow.file, None)]


def _steps(graph: Graph, file: str, parent: str | None) -> Iterator[StepOutline]:
    for step in graph.steps:
        action, items = step.action, step.for_each.items if step.for_each else None
        if isinstance(items, list):
            items = f"{len(items)} items"
        tools = action.team_tools if isinstance(action, Agent) else []
        yield StepOutline(
            id=step.id,
            name=step.name,
            kind=step.kind,
            file=file,
            lines=_lines(step),
            parent=parent,
            needs=list(step.needs),
            detail=_detail(step),
            tools=[_name(use) for use in tools],
            when=None if step.when is True else _written(step.when),
            for_each=_written(items) if step.for_each else None,
            max_rounds=action.rounds.value if isinstance(action, Group) and action.rounds else None,
            limits=limit_values(step.limits),
            agents=_agents(action) if isinstance(action, Agent) else [],
        )
        if isinstance(action, Group):
            yield from _steps(action.graph, file, step.id)


def _agents(first: Agent) -> list[AgentOutline]:
    if not (first.handoffs or first.guards):
        return []
    return [
        AgentOutline(
            name=agent.name,
            model=agent.model.name,
            tools=[_name(use) for use in agent.tools],
            handoffs=list(agent.handoffs),
            guards=[
                GuardOutline(
                    stage=guard.stage,
                    place=str(guard.node.place),
                    call=_name(guard.use) if guard.use else None,
                    block_when=_written(guard.block_when),
                )
                for guard in agent.guards
            ],
        )
        for agent in first.team
    ]


def _name(use: ToolUse) -> str:
    return use.only or use.tool.name


def _written(value: Any) -> str:
    return value.source if isinstance(value, Template) else as_text(value)


def _lines(step: Step) -> tuple[int, int]:
    source, _, end = step.node.place
    while end > 0 and source.text[end - 1 : end].isspace():
        end -= 1
    first = step.node.key.line
    return first, max(first, Place(source, max(0, end - 1), end).line)


def _detail(step: Step) -> str | None:
    match step.action:
        case Agent(model=model):
            return model.name
        case Call(use=use):
            return _name(use)
        case SubWorkflow(workflow=workflow):
            return workflow.file
    return None
