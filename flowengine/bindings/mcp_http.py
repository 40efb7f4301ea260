"""MCP over streamable HTTP, and over the older HTTP+SSE transport.

The SDK follows a redirect, or the `endpoint` of an SSE server, only on the same host, so the
headers go nowhere else.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any, NamedTuple

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from flowengine.bindings.mcp_delivery import Delivery, current_delivery
from flowengine.bindings.mcp_messages import TOO_LARGE, Inbox, TransportState, well_formed
from flowengine.bindings.mcp_oauth import NoToken, TokenAuth, quiet_sdk
from flowengine.bindings.mcp_oauth_settings import SignIn
from flowengine.bindings.output import MAX_OUTPUT_BYTES
from flowengine.net.pool import mcp_client
from flowengine.values import as_text

_ENDPOINT_SECONDS = 10.0
_SHORTEST_UNIQUE_TOKEN = 16
_Client = httpx2.AsyncClient  # noqa: TID251 (only as a type)


class Remote(NamedTuple):
    url: str
    headers: dict[bytes, bytes]
    sign_in: SignIn | None


class _Body(httpx2.AsyncByteStream):
    """A response's body: decompressed, limited in size, and in well-formed whole lines."""

    def __init__(
        self, response: httpx2.Response, delivery: Delivery | None, token: str | None
    ) -> None:
        self._raw = httpx2.Response(200, headers=response.headers.copy(), stream=response.stream)
        self._delivery = delivery
        self._token = token if token and len(token) >= _SHORTEST_UNIQUE_TOKEN else None
        # A GET carries any number of events, each of which the SDK limits.
        self._is_endless = response.request.method == "GET"
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, pending = 0, bytearray()
        async for chunk in self._raw.aiter_bytes():
            size = (len(pending) if self._is_endless else size) + len(chunk)
            if size > MAX_OUTPUT_BYTES:
                raise httpx2.ReadError(TOO_LARGE)
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield self._passed_on(pending + chunk[:end])
                pending.clear()
            pending += chunk[end:]
        yield self._passed_on(pending)

    def _passed_on(self, lines: bytearray) -> bytes:
        data = well_formed(lines).encode()
        if self._token:  # The gate scrubs too, but by then the SDK has logged the message.
            data = data.replace(self._token.encode(), b"[secret access_token]")
        if self._delivery:
            self._delivery.keep(data)
        return data

    async def aclose(self) -> None:
        await self._raw.aclose()


def _client(remote: Remote, state: TransportState, has_endpoint: bool = False) -> _Client:
    async def count(request: httpx2.Request) -> None:
        if delivery := current_delivery.get():
            delivery.requests += 1
            delivery.has_session = has_endpoint or "mcp-session-id" in request.headers

    async def note(response: httpx2.Response) -> None:
        status = f"it answered HTTP {response.status_code} {response.reason_phrase}".strip()
        problem = status if response.is_error else None
        wants_sign_in = "resource_metadata" in response.headers.get("www-authenticate", "")
        if problem and wants_sign_in and "authorization" not in response.request.headers:
            problem += " (add `oauth: true` beside `url`)"
        if delivery := current_delivery.get():
            delivery.statuses.append(response.status_code)
            delivery.problem = problem
        elif response.request.method == "POST" and not state.is_gone:
            state.problem, state.status = problem, response.status_code
        token = response.request.headers["authorization"].partition(" ")[2] if auth else None
        response.stream = _Body(response, delivery, token)

    auth = TokenAuth(remote.sign_in) if remote.sign_in else None
    hooks = {"request": [count], "response": [note]}
    client = mcp_client(remote.url, headers=remote.headers, event_hooks=hooks, auth=auth)
    client.headers["accept-encoding"] = "identity"
    return client


@asynccontextmanager
async def streamable_http(remote: Remote, state: TransportState) -> AsyncIterator[Any]:
    client = _client(remote, state)
    transport = streamable_http_client(
        remote.url,
        http_client=client,
        max_sse_event_size=MAX_OUTPUT_BYTES,
        keep_open_on_network_error=True,
    )
    with quiet_sdk() if remote.sign_in else nullcontext():
        async with client, transport as streams:
            yield streams


def _is_followed(response: httpx2.Response) -> bool:
    if response.status_code not in (307, 308) or not response.next_request:
        return False
    before, after = response.request.url, response.next_request.url
    return (before.scheme, before.netloc) == (after.scheme, after.netloc)


def _report_failed_posts(client: _Client, inbox: Inbox) -> None:
    """After one failed POST, the SDK's SSE transport would send nothing more, and tell nobody."""
    send = client.send

    async def send_or_report(request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await send(request, **options)
        try:
            response = await send(request, **options)
            if response.is_success or _is_followed(response):
                return response
            await response.aread()
            problem = response.text.strip() or f"HTTP {response.status_code}"
        except (httpx2.RequestError, NoToken) as error:
            problem = str(error) or type(error).__name__
            if delivery := current_delivery.get():
                delivery.network_error = error
        message = json.loads(request.content)
        if "id" in message and "method" in message:
            inbox.fail(message["id"], problem)
        return httpx2.Response(202, request=request)

    client.send = send_or_report  # type: ignore[method-assign]


async def _forward(received: AsyncIterator[SessionMessage | Exception], inbox: Inbox) -> None:
    async for item in received:
        if isinstance(item, SessionMessage):
            inbox.deliver(item.message)
        elif isinstance(item, ValidationError):
            inbox.unreadable(as_text(item.errors()[0]["input"]))
        else:
            inbox.disconnect(f"its event stream broke: {str(item) or type(item).__name__}")
    inbox.disconnect("its event stream ended")


@asynccontextmanager
async def http_with_sse(remote: Remote, state: TransportState) -> AsyncIterator[Any]:
    client, inbox = _client(remote, state, has_endpoint=True), Inbox(state)
    _report_failed_posts(client, inbox)
    transport = sse_client(
        remote.url,
        httpx_client_factory=lambda *_, **__: client,
        max_sse_event_size=MAX_OUTPUT_BYTES,
    )
    async with AsyncExitStack() as stack:
        stack.enter_context(quiet_sdk() if remote.sign_in else nullcontext())
        stack.enter_context(inbox)
        try:
            async with asyncio.timeout(_ENDPOINT_SECONDS):
                received, outgoing = await stack.enter_async_context(transport)
        except httpx2.HTTPStatusError as error:
            raise ConnectionError(f"it answered HTTP {error.response.status_code}") from None
        except (TimeoutError, ExceptionGroup):
            raise ConnectionError("it named no `endpoint` on its own host") from None
        stack.callback(asyncio.create_task(_forward(received, inbox)).cancel)
        yield inbox.stream, outgoing
