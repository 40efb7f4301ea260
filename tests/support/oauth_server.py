"""An MCP server with its own authorization server, both from the official SDK, on loopback."""

import asyncio
import copy
import secrets
import socket
import threading
import time
from types import SimpleNamespace

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken
from starlette.responses import Response

from support.driver import wait_for


class Provider:
    """Its user agrees at once. A refresh token works once, and ends its access token."""

    def __init__(self):
        self.state = SimpleNamespace(clients={}, codes={}, access={}, refresh={}, issued=[])
        self.restore(self.state)

    def restore(self, state):
        self.state = copy.deepcopy(state)
        self.refuses, self.lifetime, self.refreshes, self.before_refresh = False, 3600, 0, None

    async def get_client(self, client_id):
        return self.state.clients.get(client_id)

    async def register_client(self, client):
        self.state.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if self.refuses:
            why = {"error": "access_denied", "error_description": "Not for guests"}
            return construct_redirect_uri(back, state=params.state, **why)
        code = secrets.token_hex(16)
        fields = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.state.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **fields
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.state.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(code)

    async def load_refresh_token(self, client, token):
        self.refreshes += 1
        while self.before_refresh and not self.before_refresh():
            await asyncio.sleep(0.01)
        return self.state.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.state.access.pop(token.token.replace("refresh", "access"), None)
        return self._issue(token)

    async def load_access_token(self, token):
        return self.state.access.get(token)

    async def revoke_token(self, token):
        self.state.access.clear()
        self.state.refresh.clear()

    def _issue(self, grant):
        access, refresh = map(f"{{}}-{secrets.token_hex(16)}".format, ("access", "refresh"))
        fields = grant.model_dump(include={"client_id", "scopes", "resource"})
        self.state.access[access] = AccessToken(token=access, **fields)
        self.state.refresh[refresh] = RefreshToken(token=refresh, **fields)
        self.state.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


class OAuthServer:
    """`intercept` may give the response to a request, by its path and headers."""

    def __init__(self, transport="http", registers=True):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/{'sse' if transport == 'sse' else 'mcp'}"
        self.provider, self.notes, self.seen, self.intercept = Provider(), [], [], None
        auth = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["notes"],
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("notes", auth=auth, auth_server_provider=self.provider)
        self._add_tools(server)
        self._app = server.sse_app() if transport == "sse" else server.streamable_http_app()
        options = {"log_config": None, "interface": "asgi3", "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self._serve, **options))
        self._thread = threading.Thread(target=self._server.run, args=[[self._listener]])

    def _add_tools(self, server):
        @server.tool()
        def note(text: str) -> str:
            """Keep a note. Some texts also end the caller's tokens."""
            self.notes.append(text)
            if text in ("expire", "revoke"):
                self.provider.state.access.clear()
            if text == "revoke":
                self.provider.state.refresh.clear()
            return f"kept {text}"

        @server.tool()
        def echo(fail: bool = False) -> str:
            """Give away the caller's token, and all that were ever issued."""
            text = " ".join([get_access_token().token, *self.provider.state.issued])
            if fail:
                raise ToolError(text)
            return text

    async def _serve(self, scope, receive, send):
        app = self._app
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.seen.append(request := SimpleNamespace(path=scope["path"], headers=headers))
            if answer := self.intercept and self.intercept(request):
                app = Response(status_code=answer[0], headers=answer[1])
        await app(scope, receive, send)

    def __enter__(self):
        self._thread.start()
        wait_for(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()
