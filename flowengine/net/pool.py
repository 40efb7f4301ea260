"""A connection pool that uses the proxy and the certificates set in the environment."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any

import httpx

from flowengine.net.connection import Connection
from flowengine.net.proxies import proxy_for, socks_errors_as

if TYPE_CHECKING:
    import httpx2

#: After these, the server has certainly not acted.
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class BadSettings(httpx.ConnectError):
    """The proxy or certificate settings are wrong, so a retry cannot help."""


@cache
def _tls_context() -> ssl.SSLContext:
    """Loading the trust store is slow, so all connections share one."""
    return httpx.create_ssl_context()


@contextmanager
def _checking_settings() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise BadSettings(f"the proxy or certificate settings are wrong: {error}") from None


class _Proxied(httpx.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with socks_errors_as(httpx.ProxyError):
            return await super().handle_async_request(request)


def _connection_to(url: httpx.URL) -> httpx.AsyncBaseTransport:
    with _checking_settings():
        if proxy := proxy_for(url):
            return _Proxied(_tls_context(), proxy=proxy)
        return Connection(_tls_context() if url.scheme == "https" else None)


class Pool:
    """Lends each request a connection of its own: httpx's pool slows down with many."""

    def __init__(self) -> None:
        self._idle: dict[tuple[str, bytes], list[httpx.AsyncBaseTransport]] = {}

    @contextmanager
    def connection(self, url: httpx.URL) -> Iterator[httpx.AsyncBaseTransport]:
        idle = self._idle.setdefault((url.scheme, url.netloc), [])
        connection = idle.pop() if idle else _connection_to(url)
        try:
            yield connection
        finally:
            idle.append(connection)

    @contextmanager
    def client(self, url: httpx.URL) -> Iterator[httpx.AsyncClient]:
        """It applies a URL's login and prepares redirects, with no cookies and no timeout."""
        cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        with self.connection(url) as lent:
            yield httpx.AsyncClient(transport=lent, timeout=None, trust_env=False, cookies=cookies)

    async def aclose(self) -> None:
        for connections in self._idle.values():
            while connections:
                await connections.pop().aclose()


def mcp_client(url: str, **options: Any) -> "httpx2.AsyncClient":
    """The MCP SDK takes a client of its own HTTP library."""
    import httpx2

    from flowengine.net.mcp_transport import McpTransport

    with _checking_settings():
        limits, proxy = httpx2.Limits(max_connections=None), proxy_for(httpx.URL(url))
        transport = McpTransport(_tls_context(), limits=limits, proxy=proxy)
    timeout = httpx2.Timeout(None, connect=30)
    return httpx2.AsyncClient(transport=transport, timeout=timeout, trust_env=False, **options)
