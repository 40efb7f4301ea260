"""The `tools` of a file."""

import re
from dataclasses import dataclass, replace
from typing import Any

from flowengine import bindings
from flowengine.bindings.base import IDEMPOTENCY_KEY, Binding, Definition
from flowengine.compiler import shapes
from flowengine.compiler.identity import identity_of
from flowengine.compiler.inputs import inputs_schema
from flowengine.compiler.names import Names
from flowengine.compiler.plan import Condition, Tool, ToolUse, Workflow
from flowengine.compiler.unit import FileContext
from flowengine.spec.credentials import redacted_value
from flowengine.spec.nodes import Spot
from flowengine.spec.parse import parse_by_kind
from flowengine.spec.tools import TOOL_KINDS, ToolSpec
from flowengine.templates import Template
from flowengine.text import listed, suggest
from flowengine.values import Json

_SHORT_DESCRIPTION = 15
_MANY_TOOLS = ("mcp", "openapi")


@dataclass
class _Site:
    name: str
    spot: Spot
    context: FileContext
    names: Names

    def __post_init__(self) -> None:
        self.file, self.files = self.context.file, self.context.files
        self.faults = self.context.faults

    def with_args(self, args: Json | None) -> Names:
        if args is None:
            return self.names
        return self.names.with_variables(
            {"args": shapes.shape_of(args), IDEMPOTENCY_KEY: shapes.TEXT}
        )

    def template(self, text: str, spot: Spot, args: Json | None = None) -> Template:
        return self.context.values.template(text, spot, self.with_args(args))

    def tree(self, value: Any, spot: Spot, args: Json | None = None) -> Any:
        return self.context.values.tree(value, spot, self.with_args(args))[0]

    def schema(self, schema: Json, spot: Spot) -> Json:
        return self.context.values.schema(schema, spot)


def compile_tool(spot: Spot, context: FileContext, names: Names) -> Tool | None:
    name, faults = str(spot.path[-1]), context.faults
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        better = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:64]
        mend = f"use up to 64 ASCII letters, digits, `_` and `-`, such as `{better}`"
        faults.error(spot.key, f"the APIs refuse `{name}` as a tool's name", mend)
    parsed = parse_by_kind(TOOL_KINDS, spot, faults, "tool")
    if parsed is None:
        return None
    kind, spec = parsed
    for key in ("description", "input_schema", "server", "only"):
        context.values.warn_of_markup(spot / key, key)
    site = _Site(name, spot, context, names)
    binding: Binding | None = None
    workflow = definitions = None
    if kind == "workflow":
        if (workflow := context.load(spot / "workflow")) is None:
            return None
        definitions = [_workflow_definition(name, workflow)]
    elif not context.files.offline:  # Binding may import code, which a replay must never do.
        if (binding := bindings.bind(kind, spec, site)) is None:
            return None
        definitions = binding.definitions
    if definitions is not None and kind not in _MANY_TOOLS:
        definitions = [
            replace(d, description=spec.description or d.description) for d in definitions
        ]
        _check_description(kind, definitions[0], spot, context)
    schema = definitions[0].input_schema if definitions and kind not in _MANY_TOOLS else None
    # A workflow's inputs reach its prompts and the trace.
    pin_names = replace(names, secrets=None) if workflow else names
    return Tool(
        id=name if context.is_root else f"{context.file}#{name}",
        name=name,
        kind=kind,
        spec=spec,
        spot=spot,
        identity=identity_of(kind, redacted_value(spot.value, spot.path)),
        binding=binding,
        workflow=workflow,
        definitions=definitions,
        pinned=context.values.arguments(spot / "with", pin_names, schema, name, complete=False),
        approval=_approval(spec, site, schema),
    )


def _workflow_definition(name: str, workflow: Workflow) -> Definition:
    return Definition(name, workflow.description or "", inputs_schema(workflow.inputs))


def _check_description(kind: str, tool: Definition, spot: Spot, context: FileContext) -> None:
    if kind != "server" and len(tool.description.strip()) < _SHORT_DESCRIPTION:
        how = "a very short" if tool.description.strip() else "no"
        where = "in its docstring or `description`" if kind == "python" else "in `description`"
        message = f"`{tool.name}` has {how} description, so a model may pick the wrong tool"
        context.faults.warn(spot.key, message, f"say what it does and when to use it, {where}")


def _approval(spec: ToolSpec, site: _Site, schema: Json | None) -> Condition:
    if spec.approval is None or isinstance(spec.approval.when, bool):
        return bool(spec.approval and spec.approval.when)
    names = site.with_args(schema or {})
    return site.context.values.condition(site.spot / "approval" / "when", names)[0]


def find_tool(name: str, spot: Spot, context: FileContext) -> ToolUse | None:
    """A binding by its name, or one of its tools as `BINDING__TOOL`."""
    known = context.tools
    owner = name if name in known else next((b for b in known if name.startswith(f"{b}__")), None)
    tool = known.get(owner or "")
    if owner is not None and tool is None:
        return None
    if tool and (owner == name or tool.kind in _MANY_TOOLS):
        offered = [definition.name for definition in tool.definitions or ()]
        if owner == name or tool.definitions is None or name in offered:
            context.used_tools[tool] = None
            return ToolUse(tool, None if owner == name else name)
        context.faults.error(spot.place, f"unknown tool `{name}`", suggest(name, offered, "tools"))
        return None
    mend = suggest(name, known, "tools") if known else "bind it under `tools` at the top level"
    context.faults.error(spot.place, f"unknown tool `{name}`", mend)
    return None


def callable_definition(use: ToolUse, spot: Spot, context: FileContext) -> Definition | None:
    """What a `call` step calls, if the file tells."""
    tool = use.tool
    offered = {definition.name: definition for definition in tool.definitions or ()}
    if tool.kind == "server":
        mend = "list it under an agent's `tools`"
        context.faults.error(spot.place, "only a model can call a server tool", mend)
    elif tool.kind in _MANY_TOOLS and use.only is None:
        mend = f"name one: {listed(offered or [f'{tool.name}__TOOL'])}"
        context.faults.error(spot.place, f"`{tool.name}` stands for several tools", mend)
    return offered.get(use.only or tool.name)
