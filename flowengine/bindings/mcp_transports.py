"""The two ways to an MCP server. The SDK's own stdio transport leaves grandchildren alive."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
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

MAX_KEPT_REFUSALS = 1_000
_EXIT_SECONDS = 1.0
_ANSWER_START = re.compile(r'\{\s*"jsonrpc":\s*"2.0",\s*"id":\s*(\d{1,18}),\s*"(result|error)"')
_TOO_LARGE = f"a message passed the limit of {MAX_OUTPUT_BYTES // 1_000_000} MB"


class Remote(NamedTuple):
    url: str
    headers: dict[bytes, bytes]


@dataclass
class TransportState:
    """What a transport has seen that explains a failure."""

    problem: str | None = None
    is_gone: bool = False
    printed: list[Tail] = field(default_factory=list)
    #: The errors that a server on stdio has sent.
    refusals: deque[mcp_types.ErrorData] = field(
        default_factory=lambda: deque(maxlen=MAX_KEPT_REFUSALS)
    )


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
    arrive, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](inf)
    outgoing, depart = anyio.create_memory_object_stream[SessionMessage](inf)
    line, noise = bytearray(), Tail()

    def lose(problem: str) -> None:
        if not state.is_gone:
            state.problem, state.is_gone = problem, True
        arrive.close()

    def read(chunk: bytes) -> None:
        for piece in chunk.splitlines(keepends=True) if not state.is_gone else ():
            line.extend(piece)
            if len(line) > MAX_OUTPUT_BYTES:
                return lose(_TOO_LARGE)
            if piece.endswith(b"\n"):
                deliver(line.decode(errors="replace"))
                line.clear()
        return None

    def deliver(text: str) -> None:
        try:  # Whatever a server has printed with no line end stands before the message.
            start = max(text.find('{"'), 0) * (not text.startswith("{"))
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
                state.refusals.append(message.error)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            arrive.send_nowait(SessionMessage(message))

    async with running(launch, watchdog, read) as child:
        state.printed = [noise, child.stderr]

        async def write() -> None:
            async for sent in depart:
                text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                child.stdin.write(f"{text}\n".encode())

        async def watch() -> None:
            await asyncio.wait([child.exited])
            await asyncio.wait([child.drained], timeout=0.25)
            lose(f"it {child.ending}")

        tasks = [asyncio.create_task(write()), asyncio.create_task(watch())]
        try:
            with arrive, incoming, outgoing, depart:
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
    client.headers["accept-encoding"] = "identity"  # so that the limit holds
    transport = streamable_http_client(
        remote.url,
        http_client=client,
        max_sse_event_size=MAX_OUTPUT_BYTES,
        keep_open_on_network_error=True,
    )
    async with client, transport as streams:
        yield streams
