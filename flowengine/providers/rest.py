"""Requests to Anthropic's API other than a streamed message."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple

import httpx

from flowengine.net.pool import NEVER_SENT
from flowengine.providers.anthropic import Messages
from flowengine.providers.base import ProviderError
from flowengine.providers.checks import malformed
from flowengine.providers.errors import api_error
from flowengine.providers.transport import Post, Transport, error_body
from flowengine.values import Json, decode, encode


class Upload(NamedTuple):
    """A body that is too large to hold in memory."""

    chunks: AsyncIterator[bytes]
    size: int


class NeverSent(ProviderError):
    """The server has certainly not acted."""


class Rest(NamedTuple):
    """Paths are what follows `/v1`. Each method makes one try, and raises ProviderError."""

    provider: Messages
    transport: Transport
    betas: tuple[str, ...] = ()

    async def json(
        self,
        method: str,
        path: str,
        body: Json | Upload | None = None,
        query: Mapping[str, str | int] | None = None,
    ) -> Json:
        async with self.response(method, path, body, query) as response:
            data = await response.aread()
        try:
            answer = decode(data)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise malformed(f"the answer to {method} {path} is not a JSON object")
        return answer

    @asynccontextmanager
    async def response(
        self,
        method: str,
        path: str,
        body: Json | Upload | None = None,
        query: Mapping[str, str | int] | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Its status is a success, and its body has yet to be read."""
        endpoint, headers = self.provider.endpoint, self.provider.headers(self.betas)
        data = encode(body) if isinstance(body, dict) else b""
        post = Post(endpoint, self.provider.version_path + path, headers, data)
        was_sent = True
        try:
            with self.transport.connection(endpoint.base_url) as connection:
                plain = post.request(self.transport.timeout)
                content = body.chunks if isinstance(body, Upload) else data
                if isinstance(body, Upload):
                    plain.headers["content-length"] = str(body.size)
                url = plain.url.copy_merge_params(query) if query else plain.url
                request = httpx.Request(
                    method, url, headers=plain.headers, content=content, extensions=plain.extensions
                )
                try:
                    response = await connection.handle_async_request(request)
                except NEVER_SENT:
                    was_sent = False
                    raise
                async with aclosing(response):
                    if not response.is_success:
                        answer = await error_body(response)
                        raise api_error(answer, endpoint, response.status_code, response.headers)
                    yield response
        except ProviderError as error:
            raise error if was_sent else NeverSent(str(error), retryable=error.retryable) from None
