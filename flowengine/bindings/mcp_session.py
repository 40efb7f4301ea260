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

from flowengine import host
from flowengine.bindings.adapt import items, mapping
from flowengine.bindings.base import MAY_HAVE_HAPPENED, ResultLost, ToolContext, ToolError
from flowengine.bindings.mcp_delivery import Delivery, tracked
from flowengine.bindings.mcp_http import Remote, http_with_sse, streamable_http
from flowengine.bindings.mcp_messages import TransportState
from flowengine.bindings.mcp_oauth import no_token_in
from flowengine.bindings.mcp_stdio import stdio
from flowengine.bindings.processes import Launch, watchdog_of
from flowengine.values import Json

MAX_TOOLS = 10_000
MAX_OPEN_SERVERS = 64
#: However short a call's `timeout`. The SDK waits 10 s for a server that ignores its probe.
MIN_START_SECONDS = 12.0
_CLOSING_SECONDS = 5.0
#: Of a call's `timeout`. If that itself ran out, the call would be in doubt.
_SHARE_FOR_TOKEN = 0.9
#: The statuses at which the specification has a client try the HTTP+SSE transport.
_MAY_BE_SSE = (400, 404, 405)
_Connect = Callable[[TransportState], Any]

# The SDK's errors reach the user as results. With no handler, Python would also print them.
if host.owns_process:
    for _name in ("mcp", "client"):
        logging.getLogger(_name).addHandler(logging.NullHandler())


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    return (str(error) or type(error).__name__).rstrip(".")


def _request_cause(error: Exception, delivery: Delivery) -> str:
    return f"{delivery.problem}: {_cause(error)}" if delivery.problem else _cause(error)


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
    return error.error in state.server_errors or delivery.is_from_server(error)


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

    def __init__(self, transport: _Connect, sse_transport: _Connect | None) -> None:
        self.state = TransportState()
        self.client: Client | None = None
        self.failure: BaseException | None = None
        self._first_failure = ""
        self.settled, self._closing = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run(transport, sse_transport))

    async def _run(self, transport: _Connect, sse_transport: _Connect | None) -> None:
        try:
            await self._serve(transport, "auto")
            if self.client or not self.failure:
                return
            if sse_transport and self.state.status in _MAY_BE_SSE:
                cause = f"{self.state.problem}: {_cause(self.failure)}"
                self._first_failure = f"{cause}. On the older HTTP+SSE transport, "
                await self._serve(sse_transport, "legacy")
            elif self.state.is_gone:
                # Some older servers exit at a request that comes before their handshake.
                await self._serve(transport, "legacy")
        finally:
            self.settled.set()

    async def _serve(self, transport: _Connect, mode: str) -> None:
        self.state = TransportState()
        # A result that violates its own schema is still the result of a call that happened.
        options: Json = {"mode": mode, "cache": None, "validate_tool_results": False}
        options["middleware"] = [_with_object_schemas]
        try:
            async with Client(transport(self.state), **options) as self.client:
                self.settled.set()
                await self._closing.wait()
        except Exception as error:
            self.failure = error

    @property
    def is_lost(self) -> bool:
        is_over = self.task.done() or self._closing.is_set()
        return is_over or (self.client is not None and self.state.is_gone)

    def abandon(self) -> None:
        """The next use opens a new session."""
        self._closing.set()

    def explained(self, cause: str, context: ToolContext) -> str:
        printed = (tail.text(context.scrub) for tail in self.state.printed)
        text = "\n".join(filter(None, printed))
        if problem := self.state.problem:
            cause = problem if self.state.is_gone else f"{problem}: {cause}"
        if self.client is None:
            cause = self._first_failure + cause
        return f"{cause}." + (f" It printed:\n{text}" if text else "")

    async def aclose(self) -> None:
        self._closing.set()
        if self.client:
            await asyncio.wait([self.task], timeout=_CLOSING_SECONDS)
        self.task.cancel()
        await asyncio.wait([self.task], timeout=_CLOSING_SECONDS)


class Server:
    def __init__(self, transport: _Connect, sse_transport: _Connect | None = None) -> None:
        self._new_session = partial(_Session, transport, sse_transport)
        self._session: _Session | None = None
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
            if no_token := no_token_in(session.failure):
                raise ToolError(f"{no_token}.")
            cause = _cause(session.failure) if session.failure else "it was closed"
            raise ToolError(f"no connection to the server: {session.explained(cause, context)}")
        return session, session.client

    async def tools(self, context: ToolContext) -> list[Json]:
        """Never cached: a connection outlives a run, and the server's tools may change."""
        seconds = max(context.timeout, MIN_START_SECONDS)
        try:
            async with asyncio.timeout(seconds), self._in_use(context):
                if (earlier := self._session) and earlier.client:
                    try:
                        return await self._list_tools(context)
                    except ToolError:
                        if not earlier.is_lost:
                            raise
                return await self._list_tools(context)
        except TimeoutError:
            cause = f"it listed no tools within {seconds:g} s; a longer `timeout` gives it more"
            if session := self._session:
                cause = session.explained(cause, context)
                if session.client is None and not self._users:
                    session.abandon()  # Or else later runs would wait for the same handshake.
            raise ToolError(cause) from None

    async def _list_tools(self, context: ToolContext) -> list[Json]:
        session, client = await self._open(context)
        tools: list[Json] = []
        cursor, cursors = None, set[str]()
        while max(len(tools), len(cursors)) <= MAX_TOOLS:
            try:
                with tracked() as delivery:
                    page = await client.list_tools(cursor=cursor)
            except Exception as error:
                if no_token := no_token_in(error):
                    raise ToolError(f"{no_token}.") from None
                cause = session.explained(_request_cause(error, delivery), context)
                if delivery.is_session_unknown:
                    session.abandon()
                raise ToolError(f"it did not list its tools: {cause}") from None
            tools += [_dumped(tool) | {"inputSchema": tool.input_schema} for tool in page.tools]
            if not (cursor := page.next_cursor) or cursor in cursors:
                return tools
            cursors.add(cursor)
        raise ToolError(f"its list exceeds the limit of {MAX_TOOLS:,} tools")

    async def call(self, name: str, arguments: Json, context: ToolContext) -> Json:
        token_deadline = asyncio.get_running_loop().time() + _SHARE_FOR_TOKEN * context.timeout
        async with self._in_use(context):
            with suppress(SessionNotFoundError):  # It refused the request unread: it has restarted.
                return await self._call(name, arguments, context, token_deadline)
            try:
                return await self._call(name, arguments, context, token_deadline)
            except SessionNotFoundError as error:
                raise ToolError(f"The server refused the call: {_cause(error)}.") from None

    async def _call(
        self, name: str, arguments: Json, context: ToolContext, token_deadline: float
    ) -> Json:
        session, client = await self._open(context)
        try:
            with tracked() as delivery:
                async with asyncio.timeout(None) as timer:
                    delivery.token_timer = timer, token_deadline
                    result = await client.call_tool(name, arguments)
        except SessionNotFoundError:
            session.state.is_gone = True
            raise
        except Exception as error:
            cause = _request_cause(error, delivery)
            if timer.expired():
                raise ToolError("The call was not made: no token came in time.") from None
            no_token = no_token_in(delivery.network_error or error)
            if no_token and delivery.has_sent_nothing:
                raise ToolError(f"The call was not made: {no_token}.") from None
            if delivery.was_never_sent(error):
                problem = f"Cannot connect to the server: {cause}. Nothing was sent."
                raise ToolError(problem) from None
            if _is_refusal(error, session.state, delivery):
                raise ToolError(f"The server refused the call: {cause}.") from None
            cause = session.explained(cause, context)
            problem = f"The call got no result. {MAY_HAVE_HAPPENED} Cause: {cause}"
            raise ResultLost(problem) from None
        return _dumped(result) | {"structuredContent": result.structured_content}

    async def aclose(self) -> None:
        if self._session:
            await self._session.aclose()
            self._session = None


def shared_server(address: Launch | Remote, context: ToolContext) -> Server:
    resources, key = context.resources, (Server, repr(address))
    if key not in resources:
        if isinstance(address, Remote):
            resources[key] = Server(
                partial(streamable_http, address), partial(http_with_sse, address)
            )
        else:
            resources[key] = Server(partial(stdio, address, watchdog_of(resources)))
    server: Server = resources[key]
    return server
