"""MCP over stdio. The SDK's own transport leaves grandchildren alive."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf
from typing import Any

import anyio
from mcp.shared.message import SessionMessage

from flowengine.bindings.mcp_messages import TOO_LARGE, Inbox, TransportState, parse, well_formed
from flowengine.bindings.output import MAX_OUTPUT_BYTES, Tail
from flowengine.bindings.processes import Launch, running
from flowengine.children import Watchdog

_EXIT_SECONDS = 1.0


@asynccontextmanager
async def stdio(launch: Launch, watchdog: Watchdog, state: TransportState) -> AsyncIterator[Any]:
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage](inf)
    inbox, line, noise = Inbox(state), bytearray(), Tail()

    def read(chunk: bytes) -> None:
        if state.is_gone:
            return
        for piece in chunk.splitlines(keepends=True):
            line.extend(piece)
            if len(line) > MAX_OUTPUT_BYTES:
                inbox.disconnect(TOO_LARGE)
                return
            if piece.endswith(b"\n"):
                deliver(well_formed(line))
                line.clear()

    def deliver(text: str) -> None:
        # Output that the server printed without a newline may precede the message.
        start = 0 if text.startswith("{") else max(text.find('{"'), 0)
        if message := parse(text[start:]):
            inbox.deliver(message)
        else:
            noise.add(text.encode())
            inbox.unreadable(text[start:])

    async with running(launch, watchdog, read) as child:
        state.printed = [noise, child.stderr]

        async def write() -> None:
            async for sent in from_client:
                text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                child.stdin.write(f"{text}\n".encode())

        async def watch() -> None:
            await asyncio.wait([child.exited])
            await asyncio.wait([child.drained], timeout=0.25)
            inbox.disconnect(f"it {child.exit_description}")

        tasks = [asyncio.create_task(write()), asyncio.create_task(watch())]
        try:
            with inbox, outgoing, from_client:
                yield inbox.stream, outgoing
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            child.stdin.close()  # how the protocol asks a server to end
            await asyncio.wait([child.exited], timeout=_EXIT_SECONDS)
