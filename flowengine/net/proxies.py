"""Which proxy the environment sets for a URL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address, ip_network

import httpx

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(url: httpx.URL) -> str | None:
    """Raises ValueError, whose text does not show the proxy's password."""
    if url.host in ("127.0.0.1", "localhost", "::1"):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    kind = url.scheme if url.scheme in proxies else "all"
    proxy = proxies.get(kind, "").strip()
    if not proxy or proxy_bypass(url.netloc.decode()) or _is_in(url.host, proxies.get("no", "")):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", f"{kind.upper()}_PROXY")


def _is_in(host: str, no_proxy: str) -> bool:
    """Whether the host is an address in one of the ranges. urllib compares only names."""
    for entry in re.sub(r"[\[\]]", "", no_proxy).replace(",", " ").split():
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return True
    return False


def _checked(proxy: str, variable: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(proxy)
        if url.scheme not in _SCHEMES:
            raise ValueError(
                f"{variable} begins with `{url.scheme}://`, a kind of proxy that cannot be used. "
                "Write http://, https://, socks5:// or socks5h://, or list the host in NO_PROXY"
            )
        if url.host and (url.port or 0) < 2**16:
            return proxy
    raise ValueError(
        f"{variable} is no URL. Write http://USER:PASSWORD@HOST:PORT, "
        "with `@`, `/` and `#` in the password as %40, %2F and %23"
    )


@contextmanager
def socks_errors_as(proxy_error: type[Exception]) -> Iterator[None]:
    """httpx lets socksio's errors through."""
    from socksio import SOCKSError

    try:
        yield
    except SOCKSError:
        message = "the proxy did not answer in SOCKS5. Check the scheme and port of its URL"
        raise proxy_error(message) from None
