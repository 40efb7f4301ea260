"""The requests of one `fetch` call, and the last response as a result."""

import asyncio
import socket
import time
import zlib
from contextlib import aclosing, suppress
from ipaddress import IPv6Address, ip_address

import httpx

from flowengine.bindings.base import ToolContext, ToolError, ToolResult
from flowengine.bindings.fetch_hosts import Host
from flowengine.bindings.output import MAX_OUTPUT_BYTES, media
from flowengine.images import media_type_of
from flowengine.net.pool import Pool
from flowengine.net.proxies import proxy_for
from flowengine.text import listed, one_line
from flowengine.threads import in_thread
from flowengine.values import as_text, decode

_MAX_REDIRECTS = 10
_MAX_PAGE_BYTES = 5_000_000
_ERROR_CHARACTERS = 2_000
_HTML = ("text/html", "application/xhtml+xml")
_HEADERS = {"user-agent": "flowengine", "accept": "*/*", "accept-encoding": "gzip"}


def _shown(url: httpx.URL) -> str:
    return one_line(url.netloc.decode())


def _admitting(url: httpx.URL, hosts: list[Host]) -> list[Host]:
    """The entries that admit the URL. Raises ToolError if there is none."""
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ToolError("The URL must begin with `https://` or `http://` and a host.")
    if url.userinfo:
        raise ToolError("The URL cannot hold a user name or a password before `@`.")
    if not (found := [host for host in hosts if host.admits(url)]):
        allowed = listed(host.written for host in hosts)
        raise ToolError(f"`{_shown(url)}` is not among the hosts that may be read: {allowed}.")
    return found


def _is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not address.is_multicast


async def _public_target(url: httpx.URL) -> httpx.URL:
    """Where to send a request that only a wildcard admits."""
    is_proxied = proxy_for(url) is not None
    flags = socket.AI_NUMERICHOST if is_proxied else 0  # A proxy resolves names itself.
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            url.raw_host, None, type=socket.SOCK_STREAM, flags=flags
        )
    except OSError as error:
        if is_proxied:
            return url
        raise httpx.ConnectError(str(error)) from None
    addresses = [str(entry[4][0]) for entry in found]
    if not all(map(_is_public, addresses)):
        raise ToolError(
            f"`{_shown(url)}` has a local or private address, which a wildcard does not admit. "
            "It can be read only if `hosts` lists it by name."
        )
    # A second lookup could give another address. With TLS, the certificate check would catch that.
    return url.copy_with(host=addresses[0]) if url.scheme == "http" else url


def _media_type(response: httpx.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _check_size(data: bytes | bytearray, limit: int) -> None:
    if len(data) > limit:
        raise ToolError(
            f"The response is larger than the limit of {limit // 1_000_000} MB. "
            "Ask for a smaller page."
        )


async def _body(response: httpx.Response) -> bytes:
    """httpx would decompress each chunk whole, however large that makes it."""
    limit = _MAX_PAGE_BYTES if _media_type(response) in _HTML else MAX_OUTPUT_BYTES
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        _check_size(data, limit)
    coding = response.headers.get("content-encoding", "").strip().lower()
    if not data or coding in ("", "identity"):
        return bytes(data)
    with suppress(zlib.error):
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with gzip's header, or zlib's
        plain = stream.decompress(data, limit + 1)
        _check_size(plain, limit)
        if stream.eof:
            return plain
    raise ToolError(f"The response, encoded as `{one_line(coding)}`, cannot be decompressed.")


async def _get(url: httpx.URL, is_named: bool, pool: Pool) -> tuple[httpx.Response, bytes]:
    """It uses a bare connection, which adds no login and keeps no cookie."""
    try:
        with pool.connection(url) as connection:
            target = url if is_named else await _public_target(url)
            request = httpx.Request(
                "GET", target, headers={"host": url.netloc.decode(), **_HEADERS}
            )
            async with aclosing(await connection.handle_async_request(request)) as response:
                return response, b"" if response.has_redirect_location else await _body(response)
    except httpx.HTTPError as error:
        cause = one_line(str(error) or type(error).__name__, 400).rstrip(".")
        raise ToolError(f"Cannot read from {_shown(url)}: {cause}.") from None


def _result(response: httpx.Response, data: bytes, url: httpx.URL, deadline: float) -> ToolResult:
    from w3lib.encoding import html_to_unicode, read_bom

    media_type, content_type = _media_type(response), response.headers.get("content-type")
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return ToolResult(decode(data))
    is_image = media_type.startswith("image/") and not media_type.endswith("+xml")  # SVG is text.
    is_binary = b"\0" in data[:1024] and not (response.charset_encoding or read_bom(data)[0])
    if is_image or is_binary or media_type_of(data) or media_type == "application/pdf":
        return ToolResult(*media(data, media_type))
    if media_type not in _HTML:  # In text, a `<meta charset>` is only text.
        return ToolResult(
            data.decode(read_bom(data)[0] or response.encoding or "utf-8", "replace").removeprefix(
                "\ufeff"
            )
        )
    from flowengine.bindings.fetch_markdown import as_markdown

    return ToolResult(as_markdown(html_to_unicode(content_type, data)[1], str(url), deadline))


async def fetch(address: str, hosts: list[Host], context: ToolContext) -> ToolResult:
    pool: Pool = context.resources.setdefault(Pool, Pool())
    deadline, url = time.monotonic() + context.timeout, None
    for _ in range(_MAX_REDIRECTS + 1):
        preface = f"{_shown(url)} answered with a redirect that is not followed. " if url else ""
        try:
            url = url.join(address) if url else httpx.URL(address.strip())
            is_named = any(not host.is_wildcard for host in _admitting(url, hosts))
            url.host  # noqa: B018 - It raises for bad Punycode.
        except (httpx.InvalidURL, ValueError) as error:
            raise ToolError(f"{preface}The URL is malformed: {one_line(str(error))}") from None
        except ToolError as error:
            raise ToolError(f"{preface}{error}") from None
        response, data = await _get(url, is_named, pool)
        if not response.has_redirect_location:
            break
        address = response.headers["location"]
    else:
        raise ToolError(f"The URL redirects more than {_MAX_REDIRECTS} times, perhaps in a loop.")
    result = await in_thread(_result, response, data, url, deadline)
    if response.is_success:
        return result
    status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
    if wait := response.headers.get("retry-after"):
        status += f" (Retry-After: {one_line(wait)})"
    text = context.scrub(as_text(result.output))[:_ERROR_CHARACTERS]
    raise ToolError(f"{status}: {text}" if text else status)
