"""MCP transports: stdio and HTTP. The SDK's own stdio one leaves grandchildren alive."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import Any, NamedTuple

import anyio
import httpx2
import mcp_types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from flowengine.bindings.mcp_delivery import Delivery, current_delivery
from flowengine.bindings.output import MAX_OUTPUT_BYTES, Tail
from flowengine.bindings.processes import Launch, running
from flowengine.children import Watchdog
from flowengine.net.pool import mcp_client

MAX_KEPT_ERRORS = 1_000
_EXIT_SECONDS = 1.0
_ANSWER_START = re.compile(r'\{\s*"jsonrpc":\s*"2.0",\s*"id":\s*(\d{1,18}),\s*"(result|error)"')
_TOO_LARGE = f"a message passed the limit of {MAX_OUTPUT_BYTES // 1_000_000} MB"


class Remote(NamedTuple):
    url: str
    headers: dict[bytes, bytes]


class TransportState:
    """What a transport has seen that explains a failure."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.is_gone = False
        self.printed: list[Tail] = []
        self.stdio_errors: deque[mcp_types.ErrorData] = deque(maxlen=MAX_KEPT_ERRORS)


def _answered_request(line: str) -> int | None:
    """The id of the request that a line was meant to answer, though it is no valid message."""
    if start := _ANSWER_START.match(line):
        return int(start[1])
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or "jsonrpc" not in message or "method" in message:
        return None
    return message["id"] if type(message.get("id")) is int else None


@asynccontextmanager
async def stdio(launch: Launch, watchdog: Watchdog, state: TransportState) -> AsyncIterator[Any]:
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](inf)
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage](inf)
    line, noise = bytearray(), Tail()

    def disconnect(problem: str) -> None:
        if not state.is_gone:
            state.problem, state.is_gone = problem, True
        to_client.close()

    def read(chunk: bytes) -> None:
        if state.is_gone:
            return
        for piece in chunk.splitlines(keepends=True):
            line.extend(piece)
            if len(line) > MAX_OUTPUT_BYTES:
                disconnect(_TOO_LARGE)
                return
            if piece.endswith(b"\n"):
                deliver(line.decode(errors="replace"))
                line.clear()

    def deliver(text: str) -> None:
        try:  # Output that the server printed without a newline may precede the message.
            start = 0 if text.startswith("{") else max(text.find('{"'), 0)
            message = mcp_types.jsonrpc_message_adapter.validate_json(text[start:], by_name=False)
        except ValueError:
            noise.add(text.encode())
            if (request := _answered_request(text)) is None:
                return
            # No other answer will come, so the call need not wait for its timeout.
            problem = "its answer cannot be read"
            error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=problem)
            message = mcp_types.JSONRPCError(jsonrpc="2.0", id=request, error=error)
        else:
            if isinstance(message, mcp_types.JSONRPCError):
                state.stdio_errors.append(message.error)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            to_client.send_nowait(SessionMessage(message))

    async with running(launch, watchdog, read) as child:
        state.printed = [noise, child.stderr]

        async def write() -> None:
            async for sent in from_client:
                text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                child.stdin.write(f"{text}\n".encode())

        async def watch() -> None:
            await asyncio.wait([child.exited])
            await asyncio.wait([child.drained], timeout=0.25)
            disconnect(f"it {child.exit_description}")

        tasks = [asyncio.create_task(write()), asyncio.create_task(watch())]
        try:
            with to_client, incoming, outgoing, from_client:
                yield incoming, outgoing
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            child.stdin.close()  # how the protocol asks a server to end
            await asyncio.wait([child.exited], timeout=_EXIT_SECONDS)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, delivery: Delivery | None) -> None:
        self._stream, self._delivery = stream, delivery

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_OUTPUT_BYTES:
                raise httpx2.ReadError(_TOO_LARGE)
            if self._delivery:
                self._delivery.keep(chunk)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def streamable_http(remote: Remote, state: TransportState) -> AsyncIterator[Any]:
    """The SDK follows a redirect only on the same host, so the headers go nowhere else."""

    async def count(request: httpx2.Request) -> None:
        if delivery := current_delivery.get():
            delivery.requests += 1

    async def note(response: httpx2.Response) -> None:
        status = f"it answered HTTP {response.status_code} {response.reason_phrase}".strip()
        problem = status if response.is_error else None
        if delivery := current_delivery.get():
            delivery.statuses.append(response.status_code)
            delivery.problem = problem
            response.stream = _Bounded(response.stream, delivery)
        elif response.request.method == "POST":
            state.problem = problem
            response.stream = _Bounded(response.stream, None)

    hooks = {"request": [count], "response": [note]}
    client = mcp_client(remote.url, headers=remote.headers, event_hooks=hooks)
    client.headers["accept-encoding"] = "identity"  # so that the size limit applies
    transport = streamable_http_client(
        remote.url,
        http_client=client,
        max_sse_event_size=MAX_OUTPUT_BYTES,
        keep_open_on_network_error=True,
    )
    async with client, transport as streams:
        yield streams
