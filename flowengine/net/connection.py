"""An httpx transport that is one HTTP/1.1 connection on asyncio's own streams.

httpx's default passes each request and each streamed chunk through a pool, locks and cancel scopes.
A call here has a connection to itself and needs none of them.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator

import httpx

from flowengine.net.http1 import ResponseReader, request_head

_KEEP_ALIVE_SECONDS = 5  # Reuse a connection only before servers close it as idle.
_READ_BYTES = 256_000
_COPIED_BYTES = 64_000  # Above this, a copy costs more than a second write.


class Connection(httpx.AsyncBaseTransport):
    """For one host, and one request at a time."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._open: _Exchange | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        if not (self._open and self._open.reuse()):
            await self.aclose()
            self._open = await self._connect(request.url, timeouts.get("connect"))
        try:
            return await self._open.send(request, timeouts.get("read"))
        except BaseException:
            await self.aclose()
            raise

    async def _connect(self, url: httpx.URL, timeout: float | None) -> "_Exchange":
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        try:
            async with asyncio.timeout(timeout):
                streams = await asyncio.open_connection(
                    host, port, ssl=self._tls, happy_eyeballs_delay=0.25, limit=_READ_BYTES
                )
        except TimeoutError:
            raise httpx.ConnectTimeout("no answer") from None
        except (OSError, UnicodeError, OverflowError) as error:
            raise httpx.ConnectError(str(error)) from None
        return _Exchange(*streams)

    async def aclose(self) -> None:
        if self._open:
            self._open.abort()
        self._open = None


class _Exchange(httpx.AsyncByteStream):
    """An open connection, and the body of the response that it is reading."""

    _response: ResponseReader

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._read_timeout: float | None = None
        self._idle_since: float | None = None

    def reuse(self) -> bool:
        since, self._idle_since = self._idle_since, None
        is_open = not (self._reader.at_eof() or self._writer.is_closing())
        return since is not None and is_open and time.monotonic() - since < _KEEP_ALIVE_SECONDS

    def abort(self) -> None:
        self._writer.transport.abort()

    async def send(self, request: httpx.Request, timeout: float | None) -> httpx.Response:
        self._read_timeout = timeout
        self._response = response = ResponseReader(request.method)
        if isinstance(request.stream, httpx.SyncByteStream):
            head = request_head(request, len(body := request.read()))
            for data in (head + body,) if len(body) < _COPIED_BYTES else (head, body):
                self._writer.write(data)
        else:
            head = request_head(request, int(request.headers["content-length"]))
            self._writer.write(head)
            await self._upload(request.stream)
        self._is_last = b"\nconnection: close" in head.lower()
        while not response.status:
            await self._read()
        return httpx.Response(response.status, headers=response.headers, stream=self)

    async def _upload(self, chunks: httpx.AsyncByteStream) -> None:
        """For a body of a stated length that is not in memory."""
        try:
            async for chunk in chunks:
                self._writer.write(chunk)
                async with asyncio.timeout(self._read_timeout):
                    await self._writer.drain()
        except OSError as error:
            raise httpx.WriteError(str(error)) from None

    async def _read(self) -> None:
        if self._response.error:
            raise httpx.RemoteProtocolError(self._response.error)
        try:
            async with asyncio.timeout(self._read_timeout):
                data = await self._reader.read(_READ_BYTES)
        except TimeoutError:
            raise httpx.ReadTimeout("no data") from None
        except OSError as error:
            raise httpx.ReadError(str(error)) from None
        self._response.feed(data)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        response = self._response
        while True:
            if data := response.take_body():
                yield data
            if response.is_complete:
                break
            await self._read()
        is_sent = not self._writer.transport.get_write_buffer_size()
        if response.keeps_alive and is_sent and not self._is_last:
            self._idle_since = time.monotonic()

    async def aclose(self) -> None:
        if self._idle_since is None:  # Hanging up is also what stops a server from generating.
            self.abort()
