"""HTTP for providers: connections, server-sent events, and which faults pass."""

import asyncio
import re
import ssl
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from typing import Any

import httpx

from flowengine.net.connection import Connection
from flowengine.providers.base import Endpoint, ProviderError, StreamState
from flowengine.providers.checks import SHAPE_ERRORS, is_count, shape_error
from flowengine.settings import idle_timeout
from flowengine.text import one_line
from flowengine.values import decode

IDLE_SECONDS = 300.0
#: A model whose thinking is hidden sends only pings, and Anthropic lets a call last about an hour.
MAX_PING_SECONDS = 3600.0
MAX_CONNECT_SECONDS = 10
MAX_COUNT_SECONDS = 30
MAX_REPLY_BYTES = 256_000_000
_MAX_ERROR_BYTES = 64_000
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.WriteError)
#: A gateway gave up on the server behind it, which may have worked on. 529 is Anthropic's refusal.
_GATEWAY_STATUSES = (502, 504, *range(520, 529))
_LASTING_CODES = ("enforced_spend_limit_reached", "insufficient_quota")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}
_CLIENT_ERROR = re.compile("invalid|image|policy|mismatch|context_length")  # OpenAI's codes


@cache
def _tls_context() -> ssl.SSLContext:
    """Loading the trust store is slow, so all connections share one."""
    return httpx.create_ssl_context()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    readers: list[tuple[str, Callable[[str], float]]] = [
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ]
    for name, read in readers:
        with suppress(KeyError, ValueError, OverflowError):
            if 0 < (seconds := read(headers[name])) < float("inf"):
                return seconds
    return None


def _status_of(kind: str, code: Any) -> int:
    if isinstance(code, int) and 400 <= code < 600:
        return code
    known = _STATUS_OF_TYPE.get(str(code)) or _STATUS_OF_TYPE.get(kind)
    return known or (400 if _CLIENT_ERROR.search(f"{kind} {code}") else 500)


def api_error(
    body: Any,
    endpoint: Endpoint,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
) -> ProviderError:
    """The fault that an error body stands for. One inside a stream comes with no status."""
    headers = headers or {}
    body = body[0] if isinstance(body, list) and body else body  # as Gemini sends it
    error = body.get("error", body) if isinstance(body, dict) else body
    error = error if isinstance(error, dict) else {"message": error}
    kind, details = str(error.get("type") or ""), error.get("details")
    code = details.get("error_code") if isinstance(details, dict) else error.get("code")
    kind = str(code) if isinstance(code, str) and kind in ("", "error") else kind
    status = status or _status_of(kind, code)
    retryable = (status in (408, 409, 429) or status >= 500) and code not in _LASTING_CODES
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    said = one_line(str(error.get("message") or error.get("detail") or "no message"), 600).rstrip(
        "."
    )
    message = f"the API answered {status}{f' {one_line(kind)}' if kind else ''}: {said}"
    if request_id := headers.get("request-id") or headers.get("x-request-id"):
        message += f" (request {request_id})"
    if status in (401, 403):
        message += f". Check {endpoint.key_source}"
    elif status == 404 or 300 <= status < 400:
        message += ". Check the model's name and the base URL"
    return ProviderError(
        message, retryable=retryable, status=status, retry_after=_retry_after(headers)
    )


def broken_stream(cause: str) -> ProviderError:
    return ProviderError(f"the reply {cause}", retryable=True)


class EventStream:
    """The data of server-sent events. It splits bytes, so U+2028 in a string ends no line."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[str]:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        for line in chunk.splitlines(keepends=True):
            if not line.endswith((b"\n", b"\r")):
                self._partial.append(line)
                return
            if self._partial:
                line, self._partial = b"".join([*self._partial, line]), []
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif self._data and line.isspace():
                data, self._data = b"\n".join(self._data), []
                yield data.decode(errors="replace")


class _Deadline:
    """Ends `timeout` once `seconds` pass with no progress.

    Progress only notes the time: moving a timer for each chunk would cost more than parsing it.
    """

    def __init__(self, timeout: asyncio.Timeout, seconds: float | None) -> None:
        self._timeout, self._seconds = timeout, seconds
        self._loop = asyncio.get_running_loop()
        # A connection that is never made must fail as that, for it cannot be billed.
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
    """Lends each call a connection of its own: httpx's pool slows down with many.

    It goes below httpx's client, whose cookies and redirects cost time and are not wanted.
    """

    def __init__(self) -> None:
        self._idle: dict[str, list[httpx.AsyncBaseTransport]] = {}
        setting = idle_timeout()
        self._idle_seconds = setting or IDLE_SECONDS
        self._ping_seconds = setting or MAX_PING_SECONDS
        self._timeout = httpx.Timeout(self._idle_seconds, connect=MAX_CONNECT_SECONDS).as_dict()

    @contextmanager
    def _connection(self, url: str) -> Iterator[httpx.AsyncBaseTransport]:
        idle = self._idle.setdefault(url, [])
        try:
            connection = idle.pop() if idle else _new_connection(url)
            try:
                yield connection
            finally:
                idle.append(connection)
        except httpx.ReadTimeout:
            raise broken_stream(f"stalled: nothing came for {self._idle_seconds:g} s") from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
            message = f"cannot send a request to {url}: {type(error).__name__}"
            raise ProviderError(f"{message}. Check the URL and headers", retryable=False) from None
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            host = httpx.URL(url).netloc.decode()
            retryable = "CERTIFICATE_VERIFY_FAILED" not in cause
            raise ProviderError(
                f"the connection to {host} failed: {cause}", retryable=retryable
            ) from None

    async def stream(
        self,
        endpoint: Endpoint,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        stream: StreamState,
        on_data: Callable[[str], bool],
    ) -> None:
        """POST, and hand the data of each event to `on_data`. Raises ProviderError.

        `on_data` says whether the event took the reply further, which a ping does not.
        """
        # A processor may take minutes over a long prompt, and no network can lose the reply.
        is_embedded = endpoint.server == "embedded"
        seconds = None if is_embedded else self._ping_seconds
        with self._connection(endpoint.base_url) as connection:
            request = _post(endpoint, path, headers, body, {} if is_embedded else self._timeout)
            try:
                async with asyncio.timeout(None) as timeout:
                    with closing(_Deadline(timeout, seconds)) as deadline:
                        await _exchange(connection, request, endpoint, stream, on_data, deadline)
            except TimeoutError:
                raise broken_stream(
                    f"stalled: it made no progress for {seconds:g} s. "
                    "If the model needs longer, raise FLOW_IDLE_TIMEOUT"
                ) from None

    async def count(
        self, endpoint: Endpoint, path: str, headers: Mapping[str, str], body: bytes
    ) -> int | None:
        """POST a request for a count of input tokens. None for any fault."""
        with (
            suppress(ProviderError, TimeoutError),
            self._connection(endpoint.base_url) as connection,
        ):
            request = _post(endpoint, path, headers, body, {})
            async with asyncio.timeout(MAX_COUNT_SECONDS):
                response = await connection.handle_async_request(request)
                try:
                    answer = await _body(response.aiter_bytes())
                finally:
                    await response.aclose()
            tokens = answer.get("input_tokens") if isinstance(answer, dict) else None
            if response.status_code == 200 and tokens and is_count(tokens):
                return int(tokens)
        return None

    async def aclose(self) -> None:
        for connections in self._idle.values():
            while connections:
                await connections.pop().aclose()


def _new_connection(base_url: str) -> httpx.AsyncBaseTransport:
    url = _url(base_url, "")
    try:
        if proxy := _proxy_for(url):
            return httpx.AsyncHTTPTransport(_tls_context(), proxy=proxy)
        return Connection(_tls_context() if url.scheme == "https" else None)
    except (ValueError, ImportError, OSError) as error:
        message = f"cannot connect with these proxy and certificate settings: {error}"
        raise ProviderError(one_line(message, 300), retryable=False) from None


def _proxy_for(url: httpx.URL) -> str | None:
    if url.host in ("127.0.0.1", "localhost", "::1"):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _post(
    endpoint: Endpoint,
    path: str,
    headers: Mapping[str, str],
    body: bytes,
    timeout: Mapping[str, float | None],
) -> httpx.Request:
    url = _url(endpoint.base_url, path)
    head = _headers(url, (*headers.items(), *endpoint.headers.items())).copy()
    head["content-length"] = str(len(body))
    stream = httpx.ByteStream(body)
    return httpx.Request("POST", url, headers=head, stream=stream, extensions={"timeout": timeout})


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
    endpoint: Endpoint,
    stream: StreamState,
    on_data: Callable[[str], bool],
    deadline: _Deadline,
) -> None:
    stream.billable = True
    try:
        response = await connection.handle_async_request(request)
    except _NEVER_SENT:
        stream.billable = False
        raise
    deadline.progress()
    try:
        if response.status_code != 200:
            stream.billable = response.status_code in _GATEWAY_STATUSES
            refusal = await _body(response.aiter_bytes())
            raise api_error(refusal, endpoint, response.status_code, response.headers)
        if "json" in response.headers.get("content-type", "").partition(";")[0][-5:]:
            raise _not_streamed(await _body(response.aiter_bytes()), endpoint)
        await _read_events(response, on_data, deadline)
    finally:
        await response.aclose()
        if response.headers.get("server") == "llama.cpp":  # It hangs up after a stream.
            await connection.aclose()


async def _read_events(
    response: httpx.Response, on_data: Callable[[str], bool], deadline: _Deadline
) -> None:
    events, size = EventStream(), 0

    def feed(chunk: bytes) -> None:
        has_progressed = False
        try:
            for data in events.feed(chunk):
                has_progressed |= on_data(data)
        except SHAPE_ERRORS as error:
            raise shape_error(error) from None
        if has_progressed:
            deadline.progress()

    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            limit = f"{MAX_REPLY_BYTES // 1_000_000} MB"
            raise ProviderError(f"the reply passed the limit of {limit}", retryable=False)
        feed(chunk)
    feed(b"\n")  # Some servers leave out the blank line after their last event.


async def _body(chunks: AsyncIterator[bytes]) -> Any:
    data = b""
    with suppress(httpx.HTTPError):
        async for chunk in chunks:
            data += chunk
            if len(data) > _MAX_ERROR_BYTES:
                break
    try:
        return decode(data)
    except ValueError:
        return data.decode(errors="replace")


def _not_streamed(body: Any, endpoint: Endpoint) -> ProviderError:
    if isinstance(body, dict) and body.get("error"):
        return api_error(body, endpoint)
    return ProviderError("the server did not stream its reply. Check the base URL", retryable=False)
