"""The transport for the MCP SDK, which has an HTTP library of its own."""

import httpx2

from flowengine.net.proxies import socks_errors_as


class McpTransport(httpx2.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with socks_errors_as(httpx2.ProxyError):
            return await super().handle_async_request(request)
