"""What each kind of step does."""

from functools import partial

from flowengine.bindings.base import ResultLost, ToolError, ToolResult
from flowengine.compiler.inputs import with_defaults
from flowengine.compiler.plan import (
    Agent,
    Ask,
    Call,
    Fail,
    Group,
    Limit,
    Limits,
    SetValue,
    Step,
    SubWorkflow,
    Tool,
    Workflow,
)
from flowengine.errors import Invalid
from flowengine.runtime.agent.loop import Outcome, run_agent
from flowengine.runtime.gate.tools import ToolCalls
from flowengine.runtime.halts import failure, limit_reached
from flowengine.runtime.limit_scope import Frame
from flowengine.runtime.steps.scheduler import Scheduler, limits_of
from flowengine.templates import Scope, holds, render_tree
from flowengine.text import counted
from flowengine.trace.events import StepStarted, Waiting, is_within
from flowengine.trace.requests import excerpt
from flowengine.values import Json, as_text, digest, encode

MAX_ERROR_CHARACTERS = 1_000_000


async def perform(scheduler: Scheduler, step: Step, frame: Frame, scope: Scope) -> Outcome:
    action = step.action
    match action:
        case SetValue():
            return Outcome(render_tree(action.value, scope))
        case Fail():
            raise failure(action.message.text(scope), frame.at, step.spot.key)
        case Ask():
            return await _ask(scheduler, step, action, frame, scope)
        case Group():
            return await _group(scheduler, step, action, frame, scope)
        case SubWorkflow():
            try:
                inputs = with_defaults(action.workflow.inputs, render_tree(action.arguments, scope))
            except Invalid as error:
                raise failure(str(error), frame.at, (step.spot / "with").key) from None
            return await _sub_workflow(
                scheduler, action.workflow, inputs, frame.limits, step.limits, frame
            )
    descend = partial(_workflow_tool, scheduler, frame, isinstance(action, Agent))
    calls = ToolCalls(scheduler.gate, frame, scope["inputs"], descend)
    if isinstance(action, Agent):
        return await run_agent(action, calls, scope)
    return await _call(step, action, calls, scope)


async def _call(step: Step, action: Call, calls: ToolCalls, scope: Scope) -> Outcome:
    tools = await calls.offered([action.use])
    at, place, name = f"{calls.frame.at}/call1", (step.spot / "with").key, next(iter(tools))
    result = await calls.call(at, name, render_tree(action.arguments, scope), tools, place)
    if result.outcome == "ok":
        inner = calls.gate.own[f"{at}/{name}"].finished  # if the tool is a workflow
        return Outcome(result.output, inner.reason if inner else None)
    if result.outcome == "skipped":  # A person has said to go on without it.
        return Outcome(None)
    how = "was not run" if result.outcome == "denied" else "failed"
    cause = (excerpt(result.output, MAX_ERROR_CHARACTERS) or as_text(result.output)).rstrip()
    message = calls.gate.recorded_error(calls.frame.at, result) or f"`{name}` {how}: {cause}"
    ending = failure(message, calls.frame.at, step.spot.key, at)
    ending.is_worth_a_retry = result.outcome != "denied"
    raise ending


async def _ask(scheduler: Scheduler, step: Step, ask: Ask, frame: Frame, scope: Scope) -> Outcome:
    question, choices = ask.question.text(scope), render_tree(ask.choices, scope)
    if choices is not None:
        if not (isinstance(choices, list) and choices):
            raise failure("`choices` came out as no list of answers", frame.at, step.spot.key)
        choices = [as_text(choice) for choice in choices]
    key = digest(encode([question, choices]))
    asked = Waiting(at=frame.at, kind="question", digest=key, question=question, choices=choices)
    return Outcome((await scheduler.gate.decision(frame, asked, ask.question.place)).text)


async def _group(
    scheduler: Scheduler, step: Step, group: Group, frame: Frame, scope: Scope
) -> Outcome:
    if group.rounds is None:
        return (await scheduler.graph(group.graph, frame, frame.at, scope))[0]
    previous: Json = {}
    wrapped_up = None
    for number in range(1, group.rounds.value + 1):
        at, inside = f"{frame.at}/round{number}", {**scope, "round": number, "previous": previous}
        outcome, after = await scheduler.graph(group.graph, frame, at, inside)
        wrapped_up = wrapped_up or outcome.reason
        if holds(group.until, after):
            return outcome._replace(reason=wrapped_up)
        previous = after["steps"].maps[0]
    if frame.limits["on_limit"].value == "wrap_up":
        return outcome._replace(reason="max_rounds")
    rounds = counted(group.rounds.value, "round")
    message = f"`{frame.at}` reached `repeat.max`: `until` was still false after {rounds}"
    ending = limit_reached("max_rounds", group.rounds, message, at, frame.at, step.spot.key)
    ending.output = outcome.output
    raise ending


async def _sub_workflow(
    scheduler: Scheduler,
    workflow: Workflow,
    inputs: Json,
    around: Limits,
    own: Limits,
    outer: Frame,
) -> Outcome:
    limits = limits_of(workflow, False, around, own)
    frame = Frame(outer, outer.at, limits, scheduler.gate.own[outer.at])
    return await scheduler.workflow(workflow, frame, inputs)


async def _workflow_tool(
    scheduler: Scheduler, parent: Frame, for_a_model: bool, tool: Tool, call: str, inputs: Json
) -> ToolResult:
    """A model is told of its tool's failure and goes on; a `call` step fails with it."""
    assert tool.workflow
    at, spot = f"{call}/{tool.name}", tool.spot / "timeout"
    finished = scheduler.gate.settled(at)
    if finished is None:
        file = tool.id.removesuffix(tool.name).replace("#", ":")
        limits = {"timeout": Limit(tool.spec.timeout, spot.key, file + spot.dotted)}
        started = StepStarted(at=at, step=f"{tool.workflow.file}#", kind="workflow")
        work = partial(_sub_workflow, scheduler, tool.workflow, inputs, {}, {})
        finished = await scheduler.unit(started, parent, limits, work, tolerant=for_a_model)
    if finished.status == "completed":
        return ToolResult(finished.output)
    partial_answer = f" Its last text: {as_text(finished.output)}" if finished.output else ""
    effects = " Its effects may have happened." * (not tool.spec.idempotent)
    message = f"The workflow {finished.status}: {finished.error}.{effects}{partial_answer}"
    holds_unknown = any(is_within(inner, at) for inner in scheduler.gate.own.unknown)
    if not tool.spec.idempotent and (finished.reason == "timeout" or holds_unknown):
        raise ResultLost(message)
    raise ToolError(message)
