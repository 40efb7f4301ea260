"""A connection pool that uses the proxy and the certificates set in the environment."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any

import httpx

from flowengine.net.connection import Connection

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


def _proxy_for(url: httpx.URL) -> str | None:
    if url.host in ("127.0.0.1", "localhost", "::1"):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _connection_to(url: httpx.URL) -> httpx.AsyncBaseTransport:
    try:
        if proxy := _proxy_for(url):
            return httpx.AsyncHTTPTransport(_tls_context(), proxy=proxy)
        return Connection(_tls_context() if url.scheme == "https" else None)
    except (ValueError, ImportError, OSError, httpx.InvalidURL) as error:
        raise BadSettings(f"the proxy or certificate settings are wrong: {error}") from None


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

    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=30),
        limits=httpx2.Limits(max_connections=None),
        proxy=_proxy_for(httpx.URL(url)),
        verify=_tls_context(),
        trust_env=False,
        **options,
    )
