"""Entries of `agents` as tools: each a workflow of one step, with its file's inputs and tools."""

from collections.abc import Iterator

from flowengine.compiler import shapes
from flowengine.compiler.names import Names
from flowengine.compiler.plan import SCOPED, Graph, Limits, Step, Workflow
from flowengine.compiler.teams import TeamDraft, tools_named_from
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.nodes import YamlNode
from flowengine.templates import Template

_TASK = {"type": "string", "description": "What to do, with all that it needs to know for that."}


def in_order_of_use(root: YamlNode, unit: CompilationUnit) -> Iterator[tuple[str, YamlNode]]:
    """The file's tools, each agent after those that it uses."""
    nodes, done = dict((root / "tools").entries()), set[str]()

    def visit(name: str, path: list[str]) -> Iterator[tuple[str, YamlNode]]:
        if name in path:
            message = f"agents call each other in a cycle: {' -> '.join([*path, name])}"
            unit.problems.error(nodes[name].key, message, "take one out of the other's `tools`")
        elif name not in done:
            done.add(name)
            for used in tools_named_from(str((nodes[name] / "agent").value), unit):
                if used in nodes:
                    yield from visit(used, [*path, name])
            yield name, nodes[name]

    for name in sorted(nodes, key=lambda name: (nodes[name] / "agent").exists):
        yield from visit(name, [])


def agent_workflow(
    node: YamlNode, unit: CompilationUnit, names: Names, defaults: Limits
) -> Workflow | None:
    """`node` names the entry. `defaults` are those of the file's `stop`."""
    name = str(node.value)
    if (entry := unit.named_agent(name, node)) is None:
        return None
    (spec, own), team = entry, TeamDraft(name, None, unit)
    draft = team.first
    if draft.prompt is None:
        draft.prompt, draft.nodes["prompt"] = Template("{{ args.task }}", own.key), own
    elif "args" not in draft.prompt.source:
        message = f"as a tool, `{name}` is given a task, and its `prompt` leaves that out"
        unit.problems.error(draft.prompt.place, message, "add `{{ args.task }}`, or use `system`")
    arguments = {"args": shapes.object_of({"task": shapes.TEXT})}
    agent, shape = team.compile(unit, names.with_variables(arguments))
    if agent is None:
        return None
    limits, setting = unit.limits(spec.stop, own / "stop"), f"{unit.setting(own)}."
    step = Step(f"{unit.file}#agents.{name}", "main", "agent", agent, own, limits, setting)
    return Workflow(
        name=name,
        file=unit.file,
        description=spec.description,
        inputs={"task": _TASK},
        graph=Graph([step], None, own.key),
        limits={key: limit for key, limit in defaults.items() if key not in SCOPED},
        tools={},
        output=shape,
        node=own,
    )
