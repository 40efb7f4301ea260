"""A connection to an MCP server, opened when it is first needed and again after it is lost."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import CONNECTION_CLOSED, REQUEST_TIMEOUT

from flowengine.bindings.adapt import items, mapping
from flowengine.bindings.base import MAY_HAVE_HAPPENED, ResultLost, ToolContext, ToolError
from flowengine.bindings.mcp_delivery import Delivery, current_delivery
from flowengine.bindings.mcp_transports import Remote, TransportState, stdio, streamable_http
from flowengine.bindings.processes import Launch, watchdog_of
from flowengine.values import Json

MAX_TOOLS = 10_000
MAX_OPEN_SERVERS = 64
#: However short a call's `timeout`. The SDK waits 10 s for a server that ignores its probe.
MIN_START_SECONDS = 12.0
_CLOSING_SECONDS = 5.0
_Connect = Callable[[TransportState], Any]

# The SDK's errors reach the user as results. With no handler, Python would also print them.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return (str(error) or type(error).__name__).rstrip(".")


def _is_refusal(error: Exception, state: TransportState, delivery: Delivery) -> bool:
    """Whether the server refused the call. The SDK also raises for an answer it cannot use."""
    if delivery.has_error_status:
        return True
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
        return False
    # A proxy server forwards these two errors. CONNECTION_CLOSED has other uses too.
    is_closed = error.code == CONNECTION_CLOSED and "connection closed" in error.message.lower()
    if error.code == REQUEST_TIMEOUT or is_closed:
        return False
    return error.error in state.stdio_errors or delivery.is_from_server(error)


def _dumped(model: Any) -> Json:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


async def _with_object_schemas(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list for one schema whose root lacks `type: object`."""
    result = await call_next(message)
    tools = result.get("tools") if message.method == "tools/list" else None
    for tool in map(mapping, items(tools)):
        tool["inputSchema"] = mapping(tool.get("inputSchema")) | {"type": "object"}
        if isinstance(tool.get("outputSchema"), dict):
            tool["outputSchema"]["type"] = "object"
    return result


class _Session:
    """The SDK's client must be entered and left by one task, which this owns."""

    def __init__(self, transport: _Connect, may_refuse_probe: bool) -> None:
        self.state = TransportState()
        self.client: Client | None = None
        self.failure: BaseException | None = None
        self.settled, self._closing = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run(transport, may_refuse_probe))

    async def _run(self, transport: _Connect, may_refuse_probe: bool) -> None:
        try:
            for mode in ("auto", "legacy"):
                self.state = TransportState()
                # A result that violates its own schema is still the result of a call that happened.
                options: Json = {"mode": mode, "cache": None, "validate_tool_results": False}
                options["middleware"] = [_with_object_schemas]
                try:
                    async with Client(transport(self.state), **options) as self.client:
                        self.settled.set()
                        await self._closing.wait()
                    return
                except Exception as error:
                    self.failure = error
                # Some older servers exit at a request that comes before their handshake.
                if self.client or not (may_refuse_probe and self.state.is_gone):
                    return
        finally:
            self.settled.set()

    @property
    def is_lost(self) -> bool:
        is_over = self.task.done() or self._closing.is_set()
        return is_over or (self.client is not None and self.state.is_gone)

    def explained(self, cause: str, context: ToolContext) -> str:
        printed = (tail.text(context.scrub) for tail in self.state.printed)
        text = "\n".join(filter(None, printed))
        if problem := self.state.problem:
            cause = problem if self.state.is_gone else f"{problem}: {cause}"
        return f"{cause}." + (f" It printed:\n{text}" if text else "")

    async def aclose(self) -> None:
        self._closing.set()
        if self.client:
            await asyncio.wait([self.task], timeout=_CLOSING_SECONDS)
        self.task.cancel()
        await asyncio.wait([self.task], timeout=_CLOSING_SECONDS)


class Server:
    def __init__(self, transport: _Connect, is_local: bool) -> None:
        self._new_session = partial(_Session, transport, is_local)
        self._session: _Session | None = None
        self._tools: list[Json] | None = None
        self._lock = asyncio.Lock()
        self._users, self._last_used = 0, 0.0

    @asynccontextmanager
    async def _in_use(self, context: ToolContext) -> AsyncIterator[None]:
        self._users += 1
        try:
            if self._session is None:
                await self._close_idle_servers(context)
            yield
        finally:
            self._users, self._last_used = self._users - 1, time.monotonic()

    @staticmethod
    async def _close_idle_servers(context: ToolContext) -> None:
        """Settings that read an input give each row of a batch a server of its own."""
        servers = [s for s in context.resources.values() if type(s) is Server and s._session]
        idle = sorted((s for s in servers if not s._users), key=lambda server: server._last_used)
        for server in idle[: max(0, len(servers) + 1 - MAX_OPEN_SERVERS)]:
            async with server._lock:
                if not server._users:
                    await server.aclose()

    async def _open(self, context: ToolContext) -> tuple[_Session, Client]:
        async with self._lock:
            if self._session and self._session.is_lost:
                await self.aclose()
            session = self._session = self._session or self._new_session()
        await session.settled.wait()
        if session.client is None:
            cause = _cause(session.failure) if session.failure else "it was closed"
            raise ToolError(f"no connection to the server: {session.explained(cause, context)}")
        return session, session.client

    async def tools(self, context: ToolContext) -> list[Json]:
        seconds = max(context.timeout, MIN_START_SECONDS)
        try:
            if self._tools is None:
                async with asyncio.timeout(seconds), self._in_use(context):
                    self._tools = await self._list_tools(context)
            return self._tools
        except TimeoutError:
            cause = f"it listed no tools within {seconds:g} s; a longer `timeout` gives it more"
            session = self._session
            raise ToolError(session.explained(cause, context) if session else cause) from None

    async def _list_tools(self, context: ToolContext) -> list[Json]:
        session, client = await self._open(context)
        tools: list[Json] = []
        cursor, cursors = None, set[str]()
        while max(len(tools), len(cursors)) <= MAX_TOOLS:
            try:
                page = await client.list_tools(cursor=cursor)
            except Exception as error:
                cause = session.explained(_cause(error), context)
                raise ToolError(f"it did not list its tools: {cause}") from None
            tools += [_dumped(tool) | {"inputSchema": tool.input_schema} for tool in page.tools]
            if not (cursor := page.next_cursor) or cursor in cursors:
                return tools
            cursors.add(cursor)
        raise ToolError(f"its list exceeds the limit of {MAX_TOOLS:,} tools")

    async def call(self, name: str, arguments: Json, context: ToolContext) -> Json:
        async with self._in_use(context):
            with suppress(SessionNotFoundError):  # It refused the request unread: it has restarted.
                return await self._call(name, arguments, context)
            try:
                return await self._call(name, arguments, context)
            except SessionNotFoundError as error:
                raise ToolError(f"The server refused the call: {_cause(error)}.") from None

    async def _call(self, name: str, arguments: Json, context: ToolContext) -> Json:
        session, client = await self._open(context)
        token = current_delivery.set(delivery := Delivery())
        try:
            result = await client.call_tool(name, arguments)
        except SessionNotFoundError:
            session.state.is_gone = True
            raise
        except Exception as error:
            cause = f"{delivery.problem}: {_cause(error)}" if delivery.problem else _cause(error)
            if delivery.was_never_sent(error):
                problem = f"Cannot connect to the server: {cause}. Nothing was sent."
                raise ToolError(problem) from None
            if _is_refusal(error, session.state, delivery):
                raise ToolError(f"The server refused the call: {cause}.") from None
            cause = session.explained(cause, context)
            problem = f"The call got no result. {MAY_HAVE_HAPPENED} Cause: {cause}"
            raise ResultLost(problem) from None
        finally:
            current_delivery.reset(token)
        return _dumped(result) | {"structuredContent": result.structured_content}

    async def aclose(self) -> None:
        if self._session:
            await self._session.aclose()
            self._session = None


def shared_server(address: Launch | Remote, context: ToolContext) -> Server:
    resources, key = context.resources, (Server, repr(address))
    if key not in resources:
        if isinstance(address, Remote):
            resources[key] = Server(partial(streamable_http, address), is_local=False)
        else:
            resources[key] = Server(partial(stdio, address, watchdog_of(resources)), is_local=True)
    server: Server = resources[key]
    return server
