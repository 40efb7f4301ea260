"""Compiles drafts to steps, in dependency order, so that the shapes they read are known."""

from collections import ChainMap
from dataclasses import replace

from flowengine.compiler import plan, shapes
from flowengine.compiler.drafts import Draft, in_order
from flowengine.compiler.inputs import inputs_schema
from flowengine.compiler.names import RESERVED, Names, StepFacts
from flowengine.compiler.results import Compiled, with_result
from flowengine.compiler.shapes import ANY, INTEGER, TEXT, NullIf, Shape
from flowengine.compiler.tools import compile_call, output_shape
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec import steps as specs
from flowengine.spec.nodes import YamlNode
from flowengine.text import suggest


def compile_graph(
    drafts: dict[str, Draft], owner: YamlNode, prefix: str, names: Names, unit: CompilationUnit
) -> Compiled:
    """`owner` is the file or group that holds these steps and their `result`."""
    outer = names.steps or {}
    for name, draft in drafts.items():
        if name in outer:
            message = f"`{name}` would hide the step of that name outside this group"
            unit.problems.error(draft.node.key, message, "rename one of them")
    facts = dict.fromkeys(drafts, StepFacts())
    names = replace(names, steps=ChainMap(facts, outer))  # type: ignore[arg-type]
    steps: dict[str, plan.Step] = {}
    for draft in in_order(drafts, unit.problems):
        if draft.spec:
            needs = tuple(name for name in draft.reads if name in drafts)
            step, facts[draft.name] = _step(draft, prefix + draft.name, needs, names, unit)
            steps[draft.name] = step
    ordered = [steps[name] for name in drafts if name in steps]
    return with_result(ordered, next(reversed(facts.values()), StepFacts()), owner, names, unit)


def _step(
    draft: Draft, step_id: str, needs: tuple[str, ...], names: Names, unit: CompilationUnit
) -> tuple[plan.Step, StepFacts]:
    spec, node, visible = draft.spec, draft.node, names.steps or {}
    assert spec
    for at, name in enumerate(spec.needs):
        if name not in visible:
            hint = suggest(name, visible, "steps here")
            unit.problems.error((node / "needs" / at).place, f"unknown step `{name}`", hint)
    when: plan.Condition = True
    if spec.when is not None:
        when, guarded = unit.values.condition(node / "when", names)
        names = names.guarding(guarded)
    for_each, names = _for_each(spec, node, names, unit)
    action, output = _action(draft, spec, step_id, names, unit)
    limits = unit.limits(spec.stop, node / "stop")
    if isinstance(spec, specs.AgentStep) and (named := unit.named_agents.get(spec.agent or "")):
        limits = {**unit.limits(named[0].stop, named[1] / "stop"), **limits}
    tolerant = spec.on_error == "continue"
    if for_each:
        if tolerant:
            null_if = NullIf(f"an item of `{draft.name}` fails", f"steps.{draft.name}:errors")
            output = output._replace(null_if=null_if)
        output = shapes.list_of(output, for_each.max_items)
    step = plan.Step(
        id=step_id,
        name=draft.name,
        kind=draft.kind,
        action=action or plan.SetValue(None),  # Only a plan with errors lacks one.
        node=node,
        limits=limits,
        setting=f"{unit.setting(node)}.",
        needs=needs,
        when=when,
        for_each=for_each,
        retry=spec.retry,
        tolerant=tolerant,
    )
    return step, StepFacts(output, _empty_statuses(draft), bool(for_each))


def _empty_statuses(draft: Draft) -> tuple[str, ...]:
    node, statuses = draft.node, []
    if (node / "when").value not in (None, True):
        statuses.append("skipped")
    if (node / "on_error").value == "continue" and not (node / "for_each").exists:
        statuses.append("failed")
    return tuple(statuses)


def _for_each(
    spec: specs.StepSpec, node: YamlNode, names: Names, unit: CompilationUnit
) -> tuple[plan.ForEach | None, Names]:
    problems, listing = unit.problems, node / "for_each"
    if not listing.exists:
        for key in ("as", "concurrency"):
            if (node / key).exists:
                hint = "add `for_each`, or remove it"
                problems.error((node / key).key, f"`{key}` means nothing without `for_each`", hint)
        return None, names
    items, shape = unit.values.tree(spec.for_each, listing, names)
    if not shape.may_be("array"):
        hint = "give it a list; `| lines` and `| from_json` make one from text"
        problems.error(listing.place, f"`for_each` needs a list, but this is {shape}", hint)
    if (node / "as").exists:
        unit.check_identifier(spec.as_, node / "as", "variable")
        if spec.as_ in RESERVED or spec.as_ in names.variables:
            message = f"`{spec.as_}` would hide another name"
            problems.error((node / "as").place, message, "choose another")
    for_each = plan.ForEach(items, spec.as_, spec.concurrency, shape.max_items)
    return for_each, names.with_variables({spec.as_: shape.item, "index": INTEGER})


def _action(
    draft: Draft, spec: specs.StepSpec, step_id: str, names: Names, unit: CompilationUnit
) -> tuple[plan.Action | None, Shape]:
    node, values = draft.node, unit.values
    match spec:
        case specs.AgentStep() if draft.agent:
            is_base_valid = spec.agent is None or unit.named_agents.get(spec.agent)
            if draft.agent.first.prompt is None and is_base_valid:
                unit.problems.error(node.key, f"`{draft.name}` has no prompt", "add `prompt`")
            return draft.agent.compile(unit, names)
        case specs.CallStep():
            return compile_call(spec.call, node, names, unit)
        case specs.SetStep():
            tree, shape = values.tree(spec.set, node / "set", names)
            return plan.SetValue(tree), shape
        case specs.FailStep():
            return plan.Fail(values.template(spec.fail, node / "fail", names)), ANY
        case specs.AskStep():
            return _ask(spec, node, names, unit)
        case specs.WorkflowStep():
            workflow = unit.load(node / "workflow")
            takes = inputs_schema(workflow.inputs) if workflow else None
            arguments = values.arguments(node / "with", names, takes, spec.workflow)
            if workflow is None:
                return None, ANY
            return plan.SubWorkflow(workflow, arguments), workflow.output
    assert isinstance(spec, specs.GroupStep)
    return _group(draft, spec, step_id, names, unit)


def _ask(
    spec: specs.AskStep, node: YamlNode, names: Names, unit: CompilationUnit
) -> tuple[plan.Ask, Shape]:
    question, given = unit.values.template(spec.ask, node / "ask", names), node / "choices"
    if spec.choices is None:
        return plan.Ask(question, None), TEXT
    written = given.value if isinstance(given.value, str) else spec.choices
    choices, shape = unit.values.tree(written, given, names)
    if not shape.may_be("array") or shape.max_items == 0:
        unit.problems.error(given.place, "`choices` must be a list of answers", "write `[yes, no]`")
    output = TEXT._replace(choices=tuple(choices)) if choices == spec.choices else TEXT
    return plan.Ask(question, choices), output


def _group(
    draft: Draft, spec: specs.GroupStep, step_id: str, names: Names, unit: CompilationUnit
) -> tuple[plan.Group, Shape]:
    node = draft.node
    if (node / "repeat").exists:
        previous = {name: _declared_facts(inner, unit) for name, inner in draft.inner.items()}
        guarded = frozenset(name for name in names.guarded if not name.startswith("previous"))
        names = replace(names, previous=previous, guarded=guarded)
        names = names.with_variables({"round": INTEGER})
    graph, output, inside = compile_graph(draft.inner, node, f"{step_id}/", names, unit)
    if spec.repeat is None:
        return plan.Group(graph, True, None), output
    until, _ = unit.values.condition(node / "repeat" / "until", inside)
    max_node = node / "repeat" / "max"
    rounds = plan.Limit(spec.repeat.max, max_node.key, unit.setting(max_node))
    return plan.Group(graph, until, rounds), output


def _declared_facts(draft: Draft, unit: CompilationUnit) -> StepFacts:
    """What is known of a step before it is checked, which is when `previous` needs it."""
    output = ANY
    if draft.agent:
        _, output = draft.agent.first.output(unit)
    elif draft.kind == "ask":
        output = TEXT
    elif isinstance(draft.spec, specs.CallStep) and (tool := unit.tools.get(draft.spec.call)):
        output = output_shape(tool, tool.definitions[0] if tool.definitions else None)
    fans_out = (draft.node / "for_each").exists
    return StepFacts(
        shapes.list_of(output) if fans_out else output, _empty_statuses(draft), fans_out
    )
