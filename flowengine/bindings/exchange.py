"""One HTTP request of a tool, and its response as a result."""

from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx

from flowengine.bindings import outcomes
from flowengine.bindings.base import ToolContext, ToolError, ToolResult
from flowengine.bindings.outcomes import lost
from flowengine.bindings.output import MAX_OUTPUT_BYTES, media, too_large
from flowengine.bindings.urls import header_values
from flowengine.net.pool import NEVER_SENT, Pool
from flowengine.values import as_text, decode

_MAX_REDIRECTS = 5
_HEADERS = {b"user-agent": b"flowengine", b"accept": b"*/*", b"accept-encoding": b"identity"}


def _stays_on_host(before: httpx.URL, after: httpx.URL) -> bool:
    is_upgrade = (before.scheme, after.scheme, before.port) == ("http", "https", None)
    same_place = (before.host, before.port) == (after.host, after.port)
    return same_place and (before.scheme == after.scheme or is_upgrade)


def _result(response: httpx.Response, data: bytearray) -> ToolResult:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError):
            return ToolResult(decode(bytes(data)))
    if media_type in ("text/html", "application/xhtml+xml"):
        from w3lib.encoding import html_to_unicode

        return ToolResult(html_to_unicode(response.headers["content-type"], bytes(data))[1])
    is_image = media_type.startswith("image/") and not media_type.endswith("+xml")  # SVG is text.
    is_binary = b"\0" in data[:1024] and not response.charset_encoding
    if is_image or is_binary or media_type == "application/pdf":
        return ToolResult(*media(data, media_type))
    return ToolResult(data.decode(response.encoding or "utf-8", "replace"))


async def _receive(
    request: httpx.Request, context: ToolContext
) -> tuple[httpx.Response, bytearray]:
    pool: Pool = context.resources.setdefault(Pool, Pool())
    with pool.client(request.url) as client:
        response, data = await client.send(request, stream=True), bytearray()
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MAX_OUTPUT_BYTES:
                    raise too_large(data, context.scrub)
    return response, data


def _status_error(response: httpx.Response, data: bytearray, was_acted_on: bool) -> ToolError:
    status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
    if wait := response.headers.get("retry-after"):
        status += f" (Retry-After: {wait})"
    problem = f"{status}: {as_text(_result(response, data).output)}" if data else status
    if was_acted_on:
        return lost(f"The request was answered with a redirect, which ended in {problem}")
    if outcomes.is_gateway_failure(response.status_code):
        return lost(problem)
    return ToolError(problem)


async def _follow_redirects(request: httpx.Request, context: ToolContext) -> ToolResult:
    host, was_acted_on = request.url.netloc.decode(), False
    for redirects in range(_MAX_REDIRECTS + 1):
        try:
            response, data = await _receive(request, context)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = (str(error) or type(error).__name__).rstrip(".")
            if isinstance(error, NEVER_SENT) and not redirects:
                raise ToolError(f"Cannot connect to {host}: {cause}. Nothing was sent.") from None
            raise lost(f"The connection to {host} broke: {cause}.", " ") from None
        if response.is_success:
            return _result(response, data)
        if outcomes.is_redirect_to_result(request.method, response.status_code):
            was_acted_on = True
        if (following := response.next_request) is None:
            raise _status_error(response, data, was_acted_on)
        if not _stays_on_host(request.url, following.url):
            elsewhere = f"{following.url.scheme}://{following.url.netloc.decode()}"
            problem = f"{host} answered {response.status_code} with a redirect to {elsewhere}"
            raise lost(f"{problem}, and a redirect to another host is not followed.", " ")
        if response.status_code == 301 and following.method != request.method:
            raise ToolError(
                f"The URL has moved to {following.url.path}, and a redirect would drop the body "
                f"of this {request.method}. The tool's URL must be changed."
            )
        if "cookie" in request.headers:  # httpx drops it.
            following.headers["cookie"] = request.headers["cookie"]
        request = following
    raise lost(f"{host} redirected more than {_MAX_REDIRECTS} times.", " ")


async def exchange(
    method: str, url: str, headers: Mapping[str, str], context: ToolContext, **body: Any
) -> ToolResult:
    """`body` is httpx's `content` or `files`. Raises ToolError, also for an error status."""
    try:
        request = httpx.Request(method, url, headers=_HEADERS | header_values(headers), **body)
    except (httpx.InvalidURL, ValueError) as error:
        raise ToolError(f"The URL is malformed: {error}. Nothing was sent.") from None
    if request.url.scheme not in ("http", "https") or not request.url.host:
        raise ToolError("The URL must begin with `https://` or `http://` and a host.")
    with outcomes.once_sent():
        return await _follow_redirects(request, context)
