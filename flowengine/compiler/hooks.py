"""`guards` and `on_wait`: the tool calls that the engine makes, and no model."""

from collections.abc import Iterator

from flowengine.compiler import shapes
from flowengine.compiler.names import Names
from flowengine.compiler.plan import Call, Guard, OnWait, ToolUse
from flowengine.compiler.tools import callable_definition, compile_call, find_tool, output_shape
from flowengine.compiler.unit import CompilationUnit
from flowengine.schemas import schema_errors, without_pinned
from flowengine.spec.nodes import YamlNode
from flowengine.spec.workflow import Guards, GuardSpec, Stage, WorkflowSpec
from flowengine.templates import templates_in
from flowengine.text import listed
from flowengine.values import Json

_PENDING = shapes.object_of(
    dict.fromkeys(("at", "kind", "tool", "question"), shapes.TEXT)
    | {"arguments": shapes.ANY, "choices": shapes.list_of(shapes.TEXT)}
)


def guards_in(guards: Guards, node: YamlNode) -> Iterator[tuple[Stage, GuardSpec, YamlNode]]:
    stages: dict[Stage, list[GuardSpec]] = {"input": guards.input, "output": guards.output}
    for stage, specs in stages.items():
        yield from ((stage, spec, node / stage / at) for at, spec in enumerate(specs))


def compile_guards(
    guards: Guards, node: YamlNode, output: Json | None, unit: CompilationUnit, names: Names
) -> list[Guard]:
    """`output` is the schema of the agent's answer, which a guard's `reply` stands in for."""
    found = []
    for stage, spec, own in guards_in(guards, node):
        use, variables = None, {"text": shapes.TEXT}
        if spec.call is not None:
            use = find_tool(spec.call, own / "call", unit)
            variables["verdict"] = _verdict_of(use, own / "call", unit) if use else shapes.ANY
        seen = names.with_variables(variables)
        block_when = unit.values.condition(own / "block_when", seen)[0]
        reply, shape = unit.values.tree(spec.reply, own / "reply", seen)
        if output is None and not isinstance(spec.reply, str):
            unit.problems.error((own / "reply").key, "`reply` must be text", "put it in quotes")
        elif output:
            problem = shapes.mismatch(shape, shapes.shape_of(output))
            if not (problem or any(templates_in(reply))):
                problem = "; ".join(map(str, schema_errors(reply, output)))
            if problem:
                message = f"`reply` is the agent's answer, and does not fit its `output`: {problem}"
                unit.problems.error((own / "reply").place, message, "write a value of that schema")
        found.append(Guard(stage, use, block_when, reply, own))
    return found


def _verdict_of(use: ToolUse, node: YamlNode, unit: CompilationUnit) -> shapes.Shape:
    definition = callable_definition(use, node, unit)
    if definition:
        argument = Guard.argument_of(use.tool)
        takes = shapes.shape_of(without_pinned(definition.input_schema, use.tool.pinned))
        field = takes.field(argument)
        if field is None or not field.may_be("string"):
            message = f"a guard passes `{argument}`, and `{definition.name}` takes no such text"
            unit.problems.error(node.place, message, f"give the tool the argument `{argument}`")
        elif others := sorted(takes.required - {argument}):
            message = f"a guard passes only `{argument}`, and the tool needs {listed(others)} too"
            unit.problems.error(node.place, message, "pin that under the tool's `with`")
    return output_shape(use.tool, definition)


def compile_on_wait(
    spec: WorkflowSpec, root: YamlNode, unit: CompilationUnit, names: Names
) -> OnWait | None:
    node = root / "on_wait"
    if spec.on_wait is None:
        return None
    if not unit.is_root:
        message = "`on_wait` has no effect here: only that of the workflow that is run is called"
        unit.problems.warn(node.key, message, "add it to that workflow")
    seen = names.with_variables({"run": shapes.TEXT, "pending": shapes.list_of(_PENDING)})
    call: Call | None = compile_call(spec.on_wait.call, node, seen, unit)[0]
    if call and call.use.tool.workflow:
        message = "`on_wait` cannot call an agent or a workflow, which could itself wait or spend"
        unit.problems.error((node / "call").place, message, "name a tool that sends a message")
    elif call and call.use.tool.approval is not False:
        message = "this tool needs an approval, which nobody would be told of"
        unit.problems.error((node / "call").place, message, "bind it again, without `approval`")
    return OnWait(call, node) if call else None
