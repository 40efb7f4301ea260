"""The `tools` of a file."""

import re
from dataclasses import replace
from typing import Any

from flowengine import bindings
from flowengine.bindings.adapt import with_aliases
from flowengine.bindings.base import IDEMPOTENCY_KEY, Binding, Definition
from flowengine.compiler import shapes
from flowengine.compiler.identity import identity_of
from flowengine.compiler.inputs import inputs_schema
from flowengine.compiler.names import Names
from flowengine.compiler.plan import Call, Condition, Tool, ToolUse
from flowengine.compiler.unit import CompilationUnit
from flowengine.schema_drafts import as_draft_2020
from flowengine.schemas import without_pinned
from flowengine.spec.credentials import redacted_value
from flowengine.spec.nodes import Parsed, YamlNode
from flowengine.spec.parse import keys_of, parse, parse_by_kind
from flowengine.spec.tools import TOOL_KINDS, ToolSpec
from flowengine.templates import Template
from flowengine.text import listed, suggest
from flowengine.values import Json

_SHORT_DESCRIPTION = 15
_MANY_TOOLS = ("mcp", "openapi", "workspace")


class _BindContext:
    def __init__(self, name: str, node: YamlNode, unit: CompilationUnit, names: Names) -> None:
        self.name, self.node, self.unit, self.names = name, node, unit, names
        self.file, self.files, self.problems = unit.file_of(node.key), unit.files, unit.problems

    def with_args(self, args: Json | None) -> Names:
        if args is None:
            return self.names
        variables = {"args": shapes.shape_of(args), IDEMPOTENCY_KEY: shapes.TEXT}
        return self.names.with_variables(variables)

    def template(self, text: str, node: YamlNode, args: Json | None = None) -> Template:
        return self.unit.values.template(text, node, self.with_args(args))

    def tree(self, value: Any, node: YamlNode, args: Json | None = None) -> Any:
        return self.unit.values.tree(value, node, self.with_args(args))[0]

    def schema(self, schema: Json, node: YamlNode) -> Json:
        return as_draft_2020(self.unit.values.schema(schema, node))

    @property
    def workflow_file(self) -> str:
        return self.unit.file


def compile_tool(node: YamlNode, unit: CompilationUnit, names: Names) -> Tool | None:
    name, problems = str(node.path[-1]), unit.problems
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        better = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64]
        hint = f"use up to 64 ASCII letters, digits, `_` and `-`, such as `{better}`"
        problems.error(node.key, f"the APIs refuse `{name}` as a tool's name", hint)
    is_given = unit.is_root and name in unit.files.program.functions
    if is_given or (node / "function").exists:
        parsed = _as_function(node, unit)
    else:
        parsed = parse_by_kind(TOOL_KINDS, node, problems, "tool")
    if parsed is None:
        return None
    kind, spec = parsed
    for key in ("description", "input_schema", "server", "only"):
        unit.values.warn_of_markup(node / key, key)
    context = _BindContext(name, node, unit, names)
    binding: Binding | None = None
    workflow = definitions = schema = None
    if kind in ("workflow", "agent"):
        load = unit.load if kind == "workflow" else unit.load_agent
        if (workflow := load(node / kind)) is None:
            return None
        definitions = [Definition(name, workflow.description or "", inputs_schema(workflow.inputs))]
    elif unit.files.may_bind(kind, name) and (is_given or kind != "function"):
        if (binding := bindings.bind(kind, spec, context)) is None:
            return None
        definitions = binding.definitions
    if definitions and kind not in _MANY_TOOLS:
        if spec.description:
            definitions = [replace(found, description=spec.description) for found in definitions]
        definitions = [with_aliases(found) for found in definitions]
        _check_description(kind, definitions[0], node, unit)
        schema = definitions[0].input_schema
    # A workflow's inputs reach its prompts and the trace.
    pin_names = replace(names, secrets=None) if workflow else names
    times = binding.times if binding else "rfc3339"
    return Tool(
        id=name if unit.is_root else f"{unit.file}#{name}",
        name=name,
        kind=kind,
        spec=spec,
        node=node,
        file=context.file,
        identity=identity_of(_written_kind(node), redacted_value(node.value, node.path)),
        binding=binding,
        workflow=workflow,
        definitions=definitions,
        pinned=unit.values.arguments(
            node / "with", pin_names, schema, name, complete=False, times=times
        ),
        approval=_approval(spec, context, schema),
    )


def _written_kind(node: YamlNode) -> str:
    """A call is the same whether the file's binding or a program's function makes it."""
    return next((key for key in node.value if key in TOOL_KINDS and key != "function"), "python")


def _as_function(node: YamlNode, unit: CompilationUnit) -> tuple[str, ToolSpec] | None:
    """It keeps the keys that every binding has, and drops those of the one that it replaces."""
    if not unit.is_root:
        hint = "bind it with `python`, or move it to the workflow that is run"
        unit.problems.error(node.key, "a program gives no function to a sub-workflow", hint)
        return None
    if not isinstance(node.value, dict):
        return parse_by_kind(TOOL_KINDS, node, unit.problems, "tool")
    from flowengine.spec.local_tools import FunctionTool

    replaced = keys_of(TOOL_KINDS[_written_kind(node)]).keys() - keys_of(FunctionTool).keys()
    kept = Parsed({"function": True}, node.place)
    for key, child in node.parsed.children.items():
        if key not in replaced:
            kept.put(key, child, node.parsed.key_places[key])
    spec = parse(FunctionTool, node._replace(parsed=kept), unit.problems)
    return ("function", spec) if spec else None


def _check_description(kind: str, tool: Definition, node: YamlNode, unit: CompilationUnit) -> None:
    if kind != "server" and len(tool.description.strip()) < _SHORT_DESCRIPTION:
        how = "a very short" if tool.description.strip() else "no"
        where = (
            "in its docstring or `description`"
            if kind in ("python", "function")
            else "in `description`"
        )
        message = f"`{tool.name}` has {how} description, so a model may pick the wrong tool"
        unit.problems.warn(node.key, message, f"say what it does and when to use it, {where}")


def _approval(spec: ToolSpec, context: _BindContext, schema: Json | None) -> Condition:
    if spec.approval is None or isinstance(spec.approval.when, bool):
        return bool(spec.approval and spec.approval.when)
    names = context.with_args(schema or {})
    return context.unit.values.condition(context.node / "approval" / "when", names)[0]


def find_tool(name: str, node: YamlNode, unit: CompilationUnit) -> ToolUse | None:
    """A binding by its name, or one of its tools as `BINDING__TOOL`."""
    known = unit.tools
    owner = name if name in known else next((b for b in known if name.startswith(f"{b}__")), None)
    tool = known.get(owner or "")
    if owner is not None and tool is None:
        return None
    if tool and (owner == name or tool.kind in _MANY_TOOLS):
        offered = [definition.name for definition in tool.definitions or ()]
        if owner == name or tool.definitions is None or name in offered:
            unit.used_tools[tool] = None
            return ToolUse(tool, None if owner == name else name)
        hint = suggest(name, offered, "tools")
    else:
        hint = suggest(name, known, "tools") if known else "bind it under `tools` at the top level"
    unit.problems.error(node.place, f"unknown tool `{name}`", hint)
    return None


def callable_definition(use: ToolUse, node: YamlNode, unit: CompilationUnit) -> Definition | None:
    """The definition that a `call` step calls, if it is known at compile time."""
    tool = use.tool
    offered = {definition.name: definition for definition in tool.definitions or ()}
    if tool.kind == "server":
        hint = "list it under an agent's `tools`"
        unit.problems.error(node.place, "only a model can call a server tool", hint)
    elif tool.kind in _MANY_TOOLS and use.only is None:
        hint = f"name one: {listed(offered or [f'{tool.name}__TOOL'])}"
        unit.problems.error(node.place, f"`{tool.name}` stands for several tools", hint)
    return offered.get(use.only or tool.name)


def compile_call(
    name: str, node: YamlNode, names: Names, unit: CompilationUnit
) -> tuple[Call | None, shapes.Shape]:
    """`node` holds `call` and `with`."""
    use = find_tool(name, node / "call", unit)
    definition = use and callable_definition(use, node / "call", unit)
    takes = without_pinned(definition.input_schema, use.tool.pinned) if use and definition else None
    binding = use.tool.binding if use else None
    times = binding.times if binding else "rfc3339"
    arguments = unit.values.arguments(node / "with", names, takes, name, times=times)
    if use is None:
        return None, shapes.ANY
    return Call(use, arguments), output_shape(use.tool, definition)


def output_shape(tool: Tool, definition: Definition | None) -> shapes.Shape:
    if tool.workflow:
        return tool.workflow.output
    return shapes.shape_of(definition.output_schema or {}) if definition else shapes.ANY
