"""Workflows as the tools of an MCP server on standard input and output.

The client is a model, so it gets no way to decide anything: a person does, with `flow resume`.
"""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from flowengine.compiler.inputs import inputs_schema
from flowengine.schemas import schema_errors
from flowengine.serving.catalog import result_schema
from flowengine.serving.errors import RequestError
from flowengine.serving.runs import Runs, log
from flowengine.serving.status import status_schema
from flowengine.text import listed, one_line
from flowengine.values import Json, as_text
from flowengine.views.progress import plain_line

Context = ServerRequestContext[Any]
_RUNS = "flow://runs/"
_MAX_WAITS_SHOWN = 20
_WAITS_FOR = {"approval": "approval of", "in_doubt": "a decision on the interrupted call"}
_CANCEL_SECONDS = 5


def _text(text: str) -> list[types.ContentBlock]:
    return [types.TextContent(type="text", text=text)]


def _account(status: Json) -> str:
    """Of a run that did not complete, for a model that must tell its user."""
    run = status["run"]
    if status["status"] == "waiting":
        lines = [f"The run {run} is not finished: it waits for a person."]
        for item in status["pending"][:_MAX_WAITS_SHOWN]:
            if item["kind"] == "question":
                lines.append(f"- an answer to: {one_line(item['question'], 500)}")
            else:
                call = f"{item['tool']} {one_line(as_text(item['arguments']), 500)}"
                lines.append(f"- {_WAITS_FOR[item['kind']]} {call}")
        lines.append(f"Only your user may decide, at a terminal, with: flow resume {run}")
    else:
        reason = f" ({status['reason']})" if status["reason"] else ""
        lines = [f"The run {run} ended as {status['status']}{reason}: {status['error']}"]
        if status["output"] is not None:
            lines.append(f"Its last text: {as_text(status['output'])}")
        lines.append(f"Your user can go on with it: flow resume {run}")
    lines.append(
        f"The resource {_RUNS}{run} then has its result. "
        "Calling this tool again starts a new run, which repeats this one's effects."
    )
    return "\n".join(lines)


class _Tools:
    def __init__(self, runs: Runs) -> None:
        self._runs, self._catalog = runs, runs.archive.catalog
        self._results = {name: result_schema(plan) for name, plan in self._catalog.items()}
        self.cancelling: set[asyncio.Task[None]] = set()

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=plan.root.description or f"Run the workflow {plan.root.name}.",
                input_schema=inputs_schema(plan.root.inputs),
                output_schema=status_schema(self._results[name]),
            )
            for name, plan in self._catalog.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # A task of its own, so that a cancellation cannot fall between the trace and the run.
        starting = asyncio.create_task(self._runs.start(params.name, params.arguments or {}))
        try:
            run, _ = await asyncio.shield(starting)
            await self._report_progress(context, run)
            status = await self._runs.status(run)
        except RequestError as rejection:
            return types.CallToolResult(content=_text(str(rejection)), is_error=True)
        except asyncio.CancelledError:
            self.cancelling.add(task := asyncio.create_task(self._abandon(starting)))
            task.add_done_callback(self.cancelling.discard)
            raise
        is_complete = status["status"] == "completed"
        text = as_text(status["output"]) if is_complete else _account(status)
        # A client drops a whole result that misses the schema, as when a tool's annotation lies.
        if schema_errors(status["output"], self._results[params.name]):
            del status["output"]
        return types.CallToolResult(
            content=_text(text), structured_content=status, is_error=not is_complete
        )

    async def _report_progress(self, context: Context, run: str) -> None:
        """Until the run ends or waits."""
        async for update in self._runs.follow(run, 0):
            for event in update.events:
                if text := plain_line(event):
                    message = f"{event.at}: {text}" if event.at else text
                    await context.session.report_progress(event.seq, message=message)

    async def _abandon(self, starting: asyncio.Task[tuple[str, bool]]) -> None:
        with suppress(RequestError):
            run, _ = await starting
            await self._runs.cancel(run)

    async def list_resources(self, context: Context, params: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def list_templates(
        self, context: Context, params: object
    ) -> types.ListResourceTemplatesResult:
        template = types.ResourceTemplate(
            name="run",
            uri_template=f"{_RUNS}{{run}}",
            description="The status and result of a run that one of these tools started.",
            mime_type="application/json",
        )
        return types.ListResourceTemplatesResult(resource_templates=[template])

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            text = as_text(await self._runs.status(params.uri.removeprefix(_RUNS)))
        except RequestError as rejection:
            raise MCPError(types.INVALID_PARAMS, str(rejection)) from None
        found = types.TextResourceContents(uri=params.uri, text=text, mime_type="application/json")
        return types.ReadResourceResult(contents=[found])


async def serve_mcp(runs: Runs, out: TextIO, stop: asyncio.Event) -> None:
    """Until the client leaves or `stop` is set. `out` is the real standard output."""
    tools = _Tools(runs)
    server = Server(
        "flowengine",
        version=version("flowengine"),
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
        on_list_resources=tools.list_resources,
        on_list_resource_templates=tools.list_templates,
        on_read_resource=tools.read_resource,
    )

    async def talk() -> None:
        async with stdio_server(stdout=anyio.wrap_file(out)) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    log(f"Serving {listed(runs.archive.catalog)} as MCP tools on standard input and output")
    # It is never cancelled: a thread that reads standard input cannot be interrupted.
    talking = asyncio.create_task(talk())
    talking.add_done_callback(lambda _: stop.set())
    await stop.wait()
    if tools.cancelling:
        await asyncio.wait(tools.cancelling, timeout=_CANCEL_SECONDS)
    await runs.aclose()
    if talking.done():
        talking.result()
