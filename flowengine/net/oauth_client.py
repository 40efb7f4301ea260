"""A client for the MCP SDK's OAuth requests. It asks for one before it says where they go."""

import httpx2

from flowengine.net.pool import BadSettings, mcp_client


class _ToFirstHost(httpx2.AsyncBaseTransport):
    """The SDK uses a client for one request, and follows redirects only on its host."""

    _client: httpx2.AsyncClient | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            self._client = self._client or mcp_client(str(request.url))
        except BadSettings as error:
            raise httpx2.ConnectError(str(error)) from None
        return await self._client.send(request, stream=True)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()


def oauth_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_ToFirstHost(), trust_env=False)
