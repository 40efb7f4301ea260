"""What `flow tools` and `flow validate --connect` do with a workflow's tools."""

import asyncio
import json
import textwrap
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from flowengine.cli import running
from flowengine.cli.options import load_env_files
from flowengine.compiler.given_inputs import read_inputs
from flowengine.compiler.plan import Agent, Call, Graph, Group, Plan, ToolUse
from flowengine.compiler.workflows import compile_file
from flowengine.errors import Invalid
from flowengine.runs.toolbox import Toolbox, Unreachable, missing_inputs
from flowengine.runtime.agent.loop import as_offered
from flowengine.runtime.gate.environment import Connections
from flowengine.runtime.gate.tools import Offered
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Place
from flowengine.text import counted, suggest
from flowengine.trace.requests import shown_text
from flowengine.values import Json, as_text

T = TypeVar("T")


def _connected(work: Callable[[Connections], Awaitable[T]]) -> T:
    """Whatever it starts has ended when this returns. A signal ends the process."""

    async def closing() -> T:
        connections = Connections()
        task = asyncio.ensure_future(work(connections))

        def interrupt() -> None:
            task.cancel()

        with running.interrupting(interrupt):
            try:
                return await task
            finally:
                await connections.aclose()

    try:
        return running.run_to_end(closing())
    except asyncio.CancelledError:
        running.leave(130)


def _uses(graph: Graph) -> Iterator[tuple[ToolUse, Place]]:
    for step in graph.steps:
        if isinstance(step.action, Group):
            yield from _uses(step.action.graph)
        elif isinstance(step.action, Call):
            yield step.action.use, (step.node / "call").place
        elif isinstance(step.action, Agent):
            yield from ((use, (step.node / "tools").place) for use in step.action.tools)


def check_servers(plan: Plan, pairs: Sequence[str], problems: Diagnostics) -> list[str]:
    """Reach each MCP server, and find the tools that steps name. It gives a line for each."""

    async def check(connections: Connections) -> list[str]:
        lines = []
        for workflow in plan.workflows:
            given = read_inputs(workflow.inputs, pairs, None) if workflow is plan.root else {}
            toolbox = Toolbox(plan, workflow, given, connections)
            for tool in (tool for tool in workflow.tools.values() if tool.definitions is None):
                if workflow is not plan.root and missing_inputs(workflow, tool, given):
                    message = f"`{tool.name}` is not reached: it reads an input that a run gives"
                    problems.warn(tool.node.key, message, "validate this file itself, with `-i`")
                    continue
                try:
                    offered = await toolbox.offered(tool)
                except Unreachable as error:
                    problems.error(tool.node.key, str(error))
                    continue
                lines.append(f"`{tool.name}` gives {counted(len(offered), 'tool')}.")
                for use, place in _uses(workflow.graph):
                    if use.tool is tool and use.only and use.only not in offered:
                        hint = suggest(use.only, offered, "tools")
                        problems.error(place, f"unknown tool `{use.only}`", hint)
        return lines

    return _connected(check)


def _entry(offered: Offered) -> str:
    seen, tool = as_offered(offered), offered.tool
    notes = [tool.kind, *["idempotent"] * tool.spec.idempotent, *["approval"] * bool(tool.approval)]
    lines = [seen.get("description", "")]
    schema = seen.get("input_schema", seen)
    for name, about in schema.get("properties", {}).items():
        need = "required" if name in schema.get("required", ()) else "optional"
        lines.append(f"- {name} ({need}): {json.dumps(about, ensure_ascii=False)}")
    plain = ("properties", "required", *["type"] * (schema is not seen))
    if rest := {key: value for key, value in schema.items() if key not in plain}:
        lines.append(as_text(rest))
    body = textwrap.indent("\n".join(filter(None, lines)), "  ")
    return f"{seen['name']}  [{', '.join(notes)}]\n{body}".rstrip()


def _arguments(offered: Offered, pairs: Sequence[str]) -> Json:
    schema = as_offered(offered).get("input_schema", {})
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    properties = schema.get("properties", {}).items()
    declared = {name: shared | about for name, about in properties if isinstance(about, dict)}
    for pair in (pair for pair in pairs if "=" not in pair):
        raise Invalid(f"-a {pair}: write NAME=VALUE, or NAME=@FILE.")
    return read_inputs(declared, pairs, None)


async def _outcome(
    toolbox: Toolbox, plan: Plan, name: str | None, arguments: Sequence[str] | None
) -> tuple[int, Any, str]:
    """The exit code, and what is printed with `--json` and without."""
    if name is None:
        tools = plan.root.tools.values()
        offered = [found for tool in tools for found in (await toolbox.offered(tool)).values()]
    else:
        offered = [await toolbox.find(name)]
    if arguments is None:
        text = "\n\n".join(map(_entry, offered)) or f"{plan.root.file} binds no tools."
        return 0, [as_offered(found) for found in offered], text
    result = await toolbox.call(offered[0], _arguments(offered[0], arguments))
    report = {key: getattr(result, key) for key in ("tool", "outcome", "output", "blocks")}
    return {"ok": 0, "rejected": 2}.get(result.outcome, 1), report, shown_text(result)


def use_tools(
    file: str,
    name: str | None,
    arguments: Sequence[str] | None,
    pairs: Sequence[str],
    overrides: Sequence[str],
    env_files: tuple[str, ...],
    as_json: bool,
) -> NoReturn:
    """`arguments` is None unless the tool is to be called."""
    out = running.reserve_stdout()
    load_env_files(env_files)
    plan = compile_file(file, None, overrides)
    running.show_warnings(plan)
    given = read_inputs(plan.root.inputs, pairs, None)
    for unknown in given.keys() - plan.root.inputs.keys():
        hint = suggest(unknown, plan.root.inputs, "inputs")
        raise Invalid(f"There is no input `{unknown}`: {hint}. A tool's argument is given with -a.")
    try:
        code, report, text = _connected(
            lambda shared: _outcome(Toolbox(plan, plan.root, given, shared), plan, name, arguments)
        )
    except Unreachable as error:
        running.say(f"{file}: {error}")
        running.leave(1)
    if code and not as_json:
        running.say(text)
    else:
        running.write_result(out, as_text(report) if as_json else text)
    running.leave(code)
