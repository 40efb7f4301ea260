"""Drafts to steps: each is checked after those that it reads, so their shapes are known."""

from collections import ChainMap
from dataclasses import replace
from typing import NamedTuple

from flowengine.compiler import plan, shapes
from flowengine.compiler.drafts import Draft, in_order
from flowengine.compiler.inputs import inputs_schema
from flowengine.compiler.names import RESERVED, Names, StepFacts
from flowengine.compiler.shapes import ANY, INTEGER, TEXT, NullIf, Shape
from flowengine.compiler.tools import callable_definition, find_tool
from flowengine.compiler.unit import FileContext
from flowengine.schemas import without_pinned
from flowengine.spec import workflow as specs
from flowengine.spec.nodes import Spot
from flowengine.text import suggest


class Compiled(NamedTuple):
    graph: plan.Graph
    output: Shape
    names: Names  # as its `result` sees them


def compile_graph(
    drafts: dict[str, Draft], owner: Spot, prefix: str, names: Names, context: FileContext
) -> Compiled:
    """`owner` is the file or group that holds these steps and their `result`."""
    outer = names.steps or {}
    for name, draft in drafts.items():
        if name in outer:
            message = f"`{name}` would hide the step of that name outside this group"
            context.faults.error(draft.spot.key, message, "rename one of them")
    facts = dict.fromkeys(drafts, StepFacts())
    names = replace(names, steps=ChainMap(facts, outer))  # type: ignore[arg-type]
    steps: dict[str, plan.Step] = {}
    for draft in in_order(drafts, context.faults):
        if draft.spec:
            needs = tuple(name for name in draft.reads if name in drafts)
            step, facts[draft.name] = _step(draft, draft.spec, prefix, needs, names, context)
            steps[draft.name] = step
    ordered = [steps[name] for name in drafts if name in steps]
    return with_result(ordered, next(reversed(facts.values()), StepFacts()), owner, names, context)


def with_result(
    steps: list[plan.Step], last: StepFacts, owner: Spot, names: Names, context: FileContext
) -> Compiled:
    spot = owner / "result"
    if not spot.exists:
        output = last.output
        if last.doubts:
            how = "is skipped" if "skipped" in last.doubts else "fails"
            output = output._replace(null_if=NullIf(f"`{steps[-1].name}` {how}"))
        graph = plan.Graph(steps, None, steps[-1].spot.key if steps else spot.key)
        return Compiled(graph, output, names)
    tree, shape = context.values.tree(spot.value, spot, names)
    return Compiled(plan.Graph(steps, plan.SetValue(tree), spot.key), shape, names)


def _step(
    draft: Draft,
    spec: specs.StepSpec,
    prefix: str,
    needs: tuple[str, ...],
    names: Names,
    context: FileContext,
) -> tuple[plan.Step, StepFacts]:
    spot, visible = draft.spot, names.steps or {}
    for at, name in enumerate(spec.needs):
        if name not in visible:
            mend = suggest(name, visible, "steps here")
            context.faults.error((spot / "needs" / at).place, f"unknown step `{name}`", mend)
    when: plan.Condition = True
    if spec.when is not None:
        when, guarded = context.values.condition(spot / "when", names)
        names = names.guarding(guarded)
    for_each, names = _for_each(spec, spot, names, context)
    step_id = f"{prefix}{draft.name}"
    action, output = _action(draft, spec, step_id, names, context)
    limits = context.limits(spec.stop, spot / "stop")
    if isinstance(spec, specs.AgentStep) and (named := context.named_agents.get(spec.agent or "")):
        limits = {**context.limits(named[0].stop, named[1] / "stop"), **limits}
    tolerant = spec.on_error == "continue"
    if for_each:
        if tolerant:
            null_if = NullIf(f"an item of `{draft.name}` fails", f"steps.{draft.name}:errors")
            output = output._replace(null_if=null_if)
        output = shapes.list_of(output, for_each.most)
    step = plan.Step(
        id=step_id,
        name=draft.name,
        kind=draft.kind,
        action=action or plan.SetValue(None),  # Only a plan with errors lacks one.
        spot=spot,
        limits=limits,
        setting=f"{context.setting(spot)}.",
        needs=needs,
        when=when,
        for_each=for_each,
        retry=spec.retry,
        tolerant=tolerant,
    )
    return step, StepFacts(output, _doubts(draft), bool(for_each))


def _doubts(draft: Draft) -> tuple[str, ...]:
    spot = draft.spot
    may_skip = (spot / "when").value not in (None, True)
    may_fail = (spot / "on_error").value == "continue" and not (spot / "for_each").exists
    return ("skipped",) * may_skip + ("failed",) * may_fail


def _for_each(
    spec: specs.StepSpec, spot: Spot, names: Names, context: FileContext
) -> tuple[plan.ForEach | None, Names]:
    faults, listing = context.faults, spot / "for_each"
    if not listing.exists:
        for key in ("as", "concurrency"):
            if (spot / key).exists:
                mend = "add `for_each`, or remove it"
                faults.error((spot / key).key, f"`{key}` means nothing without `for_each`", mend)
        return None, names
    items, shape = context.values.tree(spec.for_each, listing, names)
    if not shape.may_be("array"):
        mend = "give it a list; `| lines` and `| from_json` make one from text"
        faults.error(listing.place, f"`for_each` needs a list, but this is {shape}", mend)
    if (spot / "as").exists:
        context.check_identifier(spec.as_, spot / "as", "variable")
        if spec.as_ in RESERVED or spec.as_ in names.variables:
            message = f"`{spec.as_}` would hide another name"
            faults.error((spot / "as").place, message, "choose another")
    for_each = plan.ForEach(items, spec.as_, spec.concurrency, shape.most_items)
    return for_each, names.with_variables({spec.as_: shape.item, "index": INTEGER})


def _action(
    draft: Draft, spec: specs.StepSpec, step_id: str, names: Names, context: FileContext
) -> tuple[plan.Action | None, Shape]:
    spot, values = draft.spot, context.values
    match spec:
        case specs.AgentStep() if draft.agent:
            starts_well = spec.agent is None or context.named_agents.get(spec.agent)
            if draft.agent.prompt is None and starts_well:
                context.faults.error(spot.key, f"`{draft.name}` has no prompt", "add `prompt`")
            agent, schema = draft.agent.compile(context, names)
            return agent, TEXT if schema is None else shapes.shape_of(schema)
        case specs.CallStep():
            return _call(spec, spot, names, context)
        case specs.SetStep():
            tree, shape = values.tree(spec.set, spot / "set", names)
            return plan.SetValue(tree), shape
        case specs.FailStep():
            return plan.Fail(values.template(spec.fail, spot / "fail", names)), ANY
        case specs.AskStep():
            return _ask(spec, spot, names, context)
        case specs.WorkflowStep():
            workflow = context.load(spot / "workflow")
            takes = inputs_schema(workflow.inputs) if workflow else None
            arguments = values.arguments(spot / "with", names, takes, spec.workflow)
            return (
                (plan.SubWorkflow(workflow, arguments), workflow.output)
                if workflow
                else (None, ANY)
            )
    assert isinstance(spec, specs.GroupStep)
    return _group(draft, spec, step_id, names, context)


def _call(
    spec: specs.CallStep, spot: Spot, names: Names, context: FileContext
) -> tuple[plan.Call | None, Shape]:
    use = find_tool(spec.call, spot / "call", context)
    definition = use and callable_definition(use, spot / "call", context)
    schema = (
        without_pinned(definition.input_schema, use.tool.pinned) if use and definition else None
    )
    arguments = context.values.arguments(spot / "with", names, schema, spec.call)
    return use and plan.Call(use, arguments), _returned(
        use, definition.output_schema if definition else None
    )


def _returned(use: plan.ToolUse | None, schema: dict[str, object] | None) -> Shape:
    return use.tool.workflow.output if use and use.tool.workflow else shapes.shape_of(schema or {})


def _ask(
    spec: specs.AskStep, spot: Spot, names: Names, context: FileContext
) -> tuple[plan.Ask, Shape]:
    question, given = context.values.template(spec.ask, spot / "ask", names), spot / "choices"
    if spec.choices is None:
        return plan.Ask(question, None), TEXT
    written = given.value if isinstance(given.value, str) else spec.choices
    choices, shape = context.values.tree(written, given, names)
    if not shape.may_be("array") or shape.most_items == 0:
        context.faults.error(
            given.place, "`choices` must be a list of answers", "write `[yes, no]`"
        )
    return plan.Ask(question, choices), shapes.text_among(
        choices
    ) if choices == spec.choices else TEXT


def _group(
    draft: Draft, spec: specs.GroupStep, step_id: str, names: Names, context: FileContext
) -> tuple[plan.Group, Shape]:
    spot = draft.spot
    if (spot / "repeat").exists:
        previous = {name: _declared(inner, context) for name, inner in draft.inner.items()}
        guarded = frozenset(name for name in names.guarded if not name.startswith("previous"))
        names = replace(names, previous=previous, guarded=guarded)
        names = names.with_variables({"round": INTEGER})
    graph, output, inside = compile_graph(draft.inner, spot, f"{step_id}/", names, context)
    if spec.repeat is None:
        return plan.Group(graph, True, None), output
    until, _ = context.values.condition(spot / "repeat" / "until", inside)
    most = spot / "repeat" / "max"
    return plan.Group(
        graph, until, plan.Limit(spec.repeat.max, most.key, context.setting(most))
    ), output


def _declared(draft: Draft, context: FileContext) -> StepFacts:
    """What is known of a step before it is checked, which is when `previous` needs it."""
    output = ANY
    if draft.agent and (schema := draft.agent.keys["output"]) is not None:
        output = shapes.shape_of(context.values.schema(schema, draft.agent.spots["output"]))
    elif draft.agent or draft.kind == "ask":
        output = TEXT
    elif isinstance(draft.spec, specs.CallStep) and (tool := context.tools.get(draft.spec.call)):
        schemas = [definition.output_schema for definition in tool.definitions or ()]
        output = _returned(plan.ToolUse(tool, None), schemas[0] if schemas else None)
    fans_out = (draft.spot / "for_each").exists
    return StepFacts(shapes.list_of(output) if fans_out else output, _doubts(draft), fans_out)
