"""What each kind of step does."""

from functools import partial

from flowengine.bindings.base import ResultLost, ToolError, ToolResult
from flowengine.compiler import plan
from flowengine.compiler.inputs import with_defaults
from flowengine.compiler.plan import Limit, Limits, Step, Tool, Workflow
from flowengine.errors import Invalid
from flowengine.runtime.agent.loop import StepResult, run_agent
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import failure, limit_reached
from flowengine.runtime.steps.scheduler import Scheduler, limits_of
from flowengine.runtime.tool_call import Caller, ToolCall
from flowengine.templates import Variables, holds, render_tree
from flowengine.text import counted
from flowengine.trace.events import StepStarted, Waiting
from flowengine.trace.requests import excerpt
from flowengine.values import Json, as_text, digest, encode

MAX_ERROR_CHARACTERS = 1_000_000


async def perform(
    scheduler: Scheduler, step: Step, scope: LimitScope, variables: Variables
) -> StepResult:
    action = step.action
    match action:
        case plan.SetValue():
            return StepResult(render_tree(action.value, variables))
        case plan.Fail():
            raise failure(action.message.text(variables), scope.at, step.node.key)
        case plan.Ask():
            return await _ask(scheduler, step, action, scope, variables)
        case plan.Group():
            return await _group(scheduler, step, action, scope, variables)
        case plan.SubWorkflow():
            try:
                given = render_tree(action.arguments, variables)
                inputs = with_defaults(action.workflow.inputs, given)
            except Invalid as error:
                raise failure(str(error), scope.at, (step.node / "with").key) from None
            limits = scope.limits, step.limits
            return await _sub_workflow(scheduler, action.workflow, inputs, *limits, scope)
    descend = partial(_workflow_tool, scheduler, scope, variables["inputs"])
    caller = Caller(scope, variables["inputs"], descend, isinstance(action, plan.Agent))
    if isinstance(action, plan.Agent):
        return await run_agent(scheduler.gate, action, caller, variables)
    return await _call(scheduler.gate, step, action, caller, variables)


async def _call(
    gate: Gate, step: Step, call: plan.Call, caller: Caller, variables: Variables
) -> StepResult:
    tools, owner = await gate.offered(caller, [call.use]), caller.scope.at
    at, place, name = f"{owner}/call1", (step.node / "with").key, next(iter(tools))
    arguments = render_tree(call.arguments, variables)
    result = await gate.call_tool(caller, ToolCall(at, name, arguments, tools, place))
    if result.outcome == "ok":
        inner = gate.settled(f"{at}/{name}")  # if the tool is a workflow
        return StepResult(result.output, inner.reason if inner else None)
    if result.outcome == "skipped":  # A person has said to go on without it.
        return StepResult(None)
    how = "was not run" if result.outcome == "denied" else "failed"
    cause = (excerpt(result.output, MAX_ERROR_CHARACTERS) or as_text(result.output)).rstrip()
    message = gate.step_error(owner, result, f"`{name}` {how}: {cause}")
    halt = failure(message, owner, step.node.key, at)
    halt.is_worth_a_retry = result.outcome != "denied"
    raise halt


async def _ask(
    scheduler: Scheduler, step: Step, ask: plan.Ask, scope: LimitScope, variables: Variables
) -> StepResult:
    question, choices = ask.question.text(variables), render_tree(ask.choices, variables)
    if choices is not None:
        if not (isinstance(choices, list) and choices):
            raise failure("`choices` came out as no list of answers", scope.at, step.node.key)
        choices = [as_text(choice) for choice in choices]
    key = digest(encode([question, choices]))
    asked = Waiting(at=scope.at, kind="question", digest=key, question=question, choices=choices)
    return StepResult((await scheduler.gate.ask_human(scope, asked, ask.question.place)).text)


async def _group(
    scheduler: Scheduler, step: Step, group: plan.Group, scope: LimitScope, variables: Variables
) -> StepResult:
    if group.rounds is None:
        return (await scheduler.graph(group.graph, scope, scope.at, variables))[0]
    previous: Json = {}
    wrapped_up = None
    for number in range(1, group.rounds.value + 1):
        inside = {**variables, "round": number, "previous": previous}
        at = f"{scope.at}/round{number}"
        outcome, after = await scheduler.graph(group.graph, scope, at, inside)
        wrapped_up = wrapped_up or outcome.reason
        if holds(group.until, after):
            return outcome._replace(reason=wrapped_up)
        previous = after["steps"].maps[0]
    if scope.limits["on_limit"].value == "wrap_up":
        return outcome._replace(reason="max_rounds")
    rounds = counted(group.rounds.value, "round")
    message = f"`{scope.at}` reached `repeat.max`: `until` was still false after {rounds}"
    halt = limit_reached("max_rounds", group.rounds, message, at, scope.at)
    halt.output = outcome.output
    raise halt


async def _sub_workflow(
    scheduler: Scheduler,
    workflow: Workflow,
    inputs: Json,
    around: Limits,
    own: Limits,
    outer: LimitScope,
    args: Json | None = None,
) -> StepResult:
    limits = limits_of(workflow, False, around, own)
    scope = scheduler.gate.scope(outer, outer.at, limits)
    return await scheduler.workflow(workflow, scope, inputs, args)


async def _workflow_tool(
    scheduler: Scheduler,
    parent: LimitScope,
    callers_inputs: Json,
    tool: Tool,
    call: str,
    inputs: Json,
    for_a_model: bool,
) -> ToolResult:
    """A model is told of its tool's failure and goes on; a `call` step fails with it."""
    assert tool.workflow
    at, node = f"{call}/{tool.name}", tool.node / "timeout"
    finished = scheduler.gate.settled(at)
    if finished is None:
        file = tool.id.removesuffix(tool.name).replace("#", ":")
        limits = {"timeout": Limit(tool.spec.timeout, node.key, file + node.dotted)}
        started = StepStarted(at=at, step=f"{tool.workflow.file}#", kind="workflow")
        work = partial(_sub_workflow, scheduler, tool.workflow, inputs, {}, {})
        if tool.kind == "agent":  # It is part of its caller's file, and of its caller's time.
            limits = limits if node.exists else {}
            work = partial(
                _sub_workflow, scheduler, tool.workflow, callers_inputs, {}, {}, args=inputs
            )
        finished = await scheduler.unit(started, parent, limits, work, tolerant=for_a_model)
    if finished.status == "completed":
        return ToolResult(finished.output)
    partial_answer = f" Its last text: {as_text(finished.output)}" if finished.output else ""
    effects = "" if tool.spec.idempotent else " Its effects may have happened."
    message = f"The {tool.kind} {finished.status}: {finished.error}.{effects}{partial_answer}"
    holds_unknown = scheduler.gate.holds_unknown_call(at)
    if not tool.spec.idempotent and (finished.reason == "timeout" or holds_unknown):
        raise ResultLost(message)
    raise ToolError(message)
