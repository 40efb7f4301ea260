"""A request to a model's server, and its streamed reply."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, cast

import httpx

from flowengine.net.pool import NEVER_SENT, BadSettings, Pool
from flowengine.net.sse import EventStream
from flowengine.providers.base import Endpoint, ProviderError, StreamState
from flowengine.providers.checks import SHAPE_ERRORS, is_count, shape_error
from flowengine.providers.errors import api_error, broken_stream
from flowengine.settings import idle_timeout
from flowengine.values import decode

IDLE_SECONDS = 300.0
#: A model whose thinking is hidden sends only pings, and Anthropic lets a call last about an hour.
MAX_PING_SECONDS = 3600.0
MAX_CONNECT_SECONDS = 10
MAX_COUNT_SECONDS = 30
MAX_REPLY_BYTES = 256_000_000
_MAX_ERROR_BYTES = 64_000
#: A gateway gave up on the server behind it, which may have worked on. 529 is Anthropic's refusal.
_GATEWAY_STATUSES = (
    502,
    504,
    *range(520, 529),
)
#: With these, an error inside a stream turns the request away, unless output has begun.
_UNBILLED_STATUSES = (400, 401, 402, 403, 404, 413, 429, 503, 529)


class Decoder(Protocol):
    def feed(self, chunk: bytes) -> Iterator[str]:
        """The data of each event that this chunk completes."""


class Post(NamedTuple):
    endpoint: Endpoint
    path: str
    headers: Mapping[str, str]
    body: bytes
    new_decoder: Callable[[], Decoder] = EventStream
    read_error: Callable[[Any, Endpoint, int, Mapping[str, str]], ProviderError] = api_error

    @property
    def url(self) -> httpx.URL:
        return _url(self.endpoint.base_url, self.path)

    def request(self, timeout: Mapping[str, float | None]) -> httpx.Request:
        url = self.url
        head = _headers(url, (*self.headers.items(), *self.endpoint.headers.items()))
        body, extensions = httpx.ByteStream(self.body), {"timeout": timeout}
        request = httpx.Request("POST", url, headers=head, stream=body, extensions=extensions)
        request.headers["content-length"] = str(len(self.body))
        return request


class _Deadline:
    """Ends `timeout` once `seconds` pass with no progress.

    Progress only notes the time: moving a timer for each chunk would cost more than parsing it.
    """

    def __init__(self, timeout: asyncio.Timeout, seconds: float | None) -> None:
        self._timeout, self._seconds = timeout, seconds
        self._loop = asyncio.get_running_loop()
        # Let a connect timeout fire first: unlike a stall, it is known not to be billed.
        self._since = self._loop.time() + MAX_CONNECT_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._watch()

    def progress(self) -> None:
        self._since = self._loop.time()

    def _watch(self) -> None:
        if self._seconds is None:
            return
        left = self._since + self._seconds - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(min(left, self._seconds), self._watch)
        else:
            self._timeout.reschedule(self._loop.time())

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()


class Transport:
    """Bypasses httpx's client, whose cookies and redirects cost time and are not wanted."""

    def __init__(self) -> None:
        self._pool = Pool()
        setting = idle_timeout()
        self._idle_seconds = setting or IDLE_SECONDS
        self._ping_seconds = setting or MAX_PING_SECONDS
        self.timeout = httpx.Timeout(self._idle_seconds, connect=MAX_CONNECT_SECONDS).as_dict()

    @contextmanager
    def connection(self, url: str) -> Iterator[httpx.AsyncBaseTransport]:
        try:
            with self._pool.connection(_url(url, "")) as connection:
                yield connection
        except httpx.ReadTimeout:
            raise broken_stream(f"stalled: nothing came for {self._idle_seconds:g} s") from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
            message = f"cannot send a request to {url}: {type(error).__name__}"
            raise ProviderError(f"{message}. Check the URL and headers", retryable=False) from None
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            host = httpx.URL(url).netloc.decode()
            retryable = not (isinstance(error, BadSettings) or "CERTIFICATE_VERIFY_FAILED" in cause)
            message = f"the connection to {host} failed: {cause}"
            raise ProviderError(message, retryable=retryable) from None

    async def stream(self, post: Post, stream: StreamState, on_data: Callable[[str], bool]) -> None:
        """Pass each event's data to `on_data`, which returns whether the reply made progress."""
        # A CPU may take minutes over a long prompt, and no network can lose the reply.
        endpoint, is_embedded = post.endpoint, post.endpoint.server == "embedded"
        seconds = None if is_embedded else self._ping_seconds
        with self.connection(endpoint.base_url) as connection:
            request = post.request({} if is_embedded else self.timeout)
            try:
                async with asyncio.timeout(None) as timeout:
                    with closing(_Deadline(timeout, seconds)) as deadline:
                        await _exchange(connection, request, post, stream, on_data, deadline)
            except TimeoutError:
                hint = "If the model needs longer, raise FLOW_IDLE_TIMEOUT"
                cause = f"stalled: it made no progress for {seconds:g} s. {hint}"
                raise broken_stream(cause) from None

    async def count(self, post: Post) -> int | None:
        """Ask for a count of input tokens. None after any error."""
        url = post.endpoint.base_url
        with suppress(ProviderError, TimeoutError), self.connection(url) as connection:
            async with asyncio.timeout(MAX_COUNT_SECONDS):
                response = await connection.handle_async_request(post.request({}))
                async with aclosing(response):
                    answer = await error_body(response)
            counts = answer if isinstance(answer, dict) else {}
            tokens = counts.get("input_tokens") or counts.get("inputTokens")
            if response.status_code == 200 and tokens and is_count(tokens):
                return int(tokens)
        return None

    async def aclose(self) -> None:
        await self._pool.aclose()


@lru_cache(64)
def _headers(url: httpx.URL, given: tuple[tuple[str, str], ...]) -> httpx.Headers:
    merged = {"host": url.netloc.decode(), "content-type": "application/json"}
    merged |= {"user-agent": "flowengine"} | {name.lower(): value for name, value in given}
    if url.userinfo:
        login = b64encode(f"{url.username}:{url.password}".encode()).decode()
        merged["authorization"] = f"Basic {login}"
    return httpx.Headers(merged)


@lru_cache(64)
def _url(base: str, path: str) -> httpx.URL:
    address, mark, query = base.partition("?")
    return httpx.URL(address.rstrip("/") + path + mark + query)


async def _exchange(
    connection: httpx.AsyncBaseTransport,
    request: httpx.Request,
    post: Post,
    stream: StreamState,
    on_data: Callable[[str], bool],
    deadline: _Deadline,
) -> None:
    stream.billable = True
    try:
        response = await connection.handle_async_request(request)
    except (*NEVER_SENT, httpx.WriteError):
        stream.billable = False
        raise
    deadline.progress()
    headers = {name.lower(): value for name, value in response.headers.raw}
    try:
        if response.status_code != 200:
            stream.billable = response.status_code in _GATEWAY_STATUSES
            body = await error_body(response)
            raise post.read_error(body, post.endpoint, response.status_code, response.headers)
        if b"json" in headers.get(b"content-type", b"").partition(b";")[0][-5:]:
            if isinstance(body := await error_body(response), dict) and body.get("error"):
                raise post.read_error(body, post.endpoint, 0, {})
            message = "the server did not stream its reply. Check the base URL"
            raise ProviderError(message, retryable=False)
        # With no encoding to undo, httpx's layers over the stream have nothing to do.
        raw = cast(httpx.AsyncByteStream, response.stream)
        chunks = response.aiter_bytes() if b"content-encoding" in headers else raw
        await _read_events(chunks, post.new_decoder(), stream, on_data, deadline)
    except ProviderError as error:
        if error.status in _UNBILLED_STATUSES and not stream.has_output:
            stream.billable, stream.usage = False, {}
        raise
    finally:
        await response.aclose()
        if headers.get(b"server") == b"llama.cpp":  # It hangs up after a stream.
            await connection.aclose()


async def _read_events(
    chunks: AsyncIterable[bytes],
    events: Decoder,
    stream: StreamState,
    on_data: Callable[[str], bool],
    deadline: _Deadline,
) -> None:
    size = 0

    def feed(chunk: bytes) -> None:
        try:
            progress = [on_data(data) for data in events.feed(chunk)]
        except SHAPE_ERRORS as error:
            raise shape_error(error) from None
        if any(progress):
            deadline.progress()
        if stream.on_begin and (stream.usage or stream.has_output):
            stream.on_begin()
            stream.on_begin = None

    async for chunk in chunks:
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            limit = f"{MAX_REPLY_BYTES // 1_000_000} MB"
            raise ProviderError(f"the reply exceeded the limit of {limit}", retryable=False)
        feed(chunk)
    feed(b"\n")  # Some servers leave out the blank line after their last event.


async def error_body(response: httpx.Response) -> Any:
    """Its beginning, as JSON or else as text."""
    data = b""
    with suppress(httpx.HTTPError):
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > _MAX_ERROR_BYTES:
                break
    try:
        return decode(data)
    except ValueError:
        return data.decode(errors="replace")
