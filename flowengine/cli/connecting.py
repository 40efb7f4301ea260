"""`flow tools` at the terminal."""

import asyncio
import json
import textwrap
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn, TypeVar

from flowengine.cli import running
from flowengine.cli.options import load_env_files
from flowengine.compiler.given_inputs import read_inputs
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_file
from flowengine.errors import Invalid
from flowengine.runs import Connections, Offered
from flowengine.runs.toolbox import Toolbox, Unreachable
from flowengine.text import suggest
from flowengine.trace.requests import shown_text
from flowengine.values import as_text

T = TypeVar("T")


def with_connections(work: Callable[[Connections], Awaitable[T]]) -> T:
    """Run `work`, then close its connections. A signal ends the process."""

    async def closing() -> T:
        connections = Connections()
        task = asyncio.ensure_future(work(connections))
        with running.interrupting(task.cancel):
            try:
                return await task
            finally:
                await connections.aclose()

    try:
        return running.run_to_end(closing())
    except asyncio.CancelledError:
        running.exit_with(130)


def _entry(offered: Offered) -> str:
    seen, tool = offered.as_seen(), offered.tool
    traits = {tool.kind: True, "idempotent": offered.is_idempotent, "approval": tool.approval}
    notes = [name for name, applies in traits.items() if applies]
    lines = [seen.get("description", "")]
    schema = seen.get("input_schema", seen)
    for name, about in schema.get("properties", {}).items():
        need = "required" if name in schema.get("required", ()) else "optional"
        lines.append(f"- {name} ({need}): {json.dumps(about, ensure_ascii=False)}")
    plain = () if schema is seen else ("properties", "required", "type")
    if rest := {key: value for key, value in schema.items() if key not in plain}:
        lines.append(as_text(rest))
    body = textwrap.indent("\n".join(filter(None, lines)), "  ")
    return f"{offered.definition.name}  [{', '.join(notes)}]\n{body}".rstrip()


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
        return 0, [found.as_seen() for found in offered], text
    result = await toolbox.call(offered[0], arguments)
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
        code, report, text = with_connections(
            lambda shared: _outcome(Toolbox(plan, plan.root, given, shared), plan, name, arguments)
        )
    except Unreachable as error:
        running.say(f"{file}: {error}")
        running.exit_with(1)
    if code and not as_json:
        running.say(text)
    else:
        running.write_result(out, as_text(report) if as_json else text)
    running.exit_with(code)
