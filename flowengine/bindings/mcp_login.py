"""Signs in to an MCP server in a browser, and out again."""

import os
import sys
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import parse_qs

from mcp.client.oauth import (
    Discovery,
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    StepContext,
    authorize_in_browser,
)

from flowengine.bindings.base import ToolError
from flowengine.bindings.mcp_oauth import described, user_auth
from flowengine.bindings.mcp_oauth_settings import SignIn
from flowengine.bindings.mcp_tokens import TokenStore
from flowengine.net.pool import mcp_client
from flowengine.text import one_line
from flowengine.threads import in_thread

_WAIT_SECONDS = 300
_FIXES = {
    "access_denied": "Run the command again, and allow access",
    "expired": f"Run the command again, and finish within {_WAIT_SECONDS // 60} minutes",
    "port_unavailable": "Give `--port` a free one",
}


def _has_browser() -> bool:
    """With no display, Python would start a text browser, which takes over the terminal."""
    return sys.platform != "linux" or any(map(os.getenv, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _read_line() -> str:
    """Unbuffered, since Python cannot exit cleanly while a thread holds the buffer of stdin."""
    with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline().decode(errors="replace")
    return ""


class _Browser(OAuthSteps):
    """The person's part. It is a step of the SDK's, which shows the link to no other caller."""

    _pending: PendingAuthorization

    def __init__(self, say: Callable[[str], None], opens: bool) -> None:
        self._say, self._opens = say, opens

    async def start_authorization(
        self,
        ctx: StepContext,
        discovery: Discovery,
        client: RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> PendingAuthorization:
        self._pending = await super().start_authorization(ctx, discovery, client, scopes, **params)
        return self._pending

    async def open(self, start_url: str) -> None:
        """`start_url` leads to the link, which other users could read on a command line."""
        pending = self._pending
        self._say(f"To sign in, open this link:\n\n{pending.url}\n")
        if pending.client.kind == "pre_registered":
            self._say(f"The client must have the redirect URI {pending.redirect_uri}")
        self._say("A browser on another machine ends at a page that fails. Paste its address here.")
        if self._opens:  # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[start_url], daemon=True).start()
        while line := await in_thread(_read_line):
            query = line.strip().partition("?")[2].partition("#")[0]
            if query.isprintable() and parse_qs(query).get("state") == [pending.state]:
                async with mcp_client(pending.redirect_uri) as client:
                    await client.get(f"{pending.redirect_uri}?{query}")
                return
            if line.strip():
                self._say(f"That is not this sign-in's address. It begins {pending.redirect_uri}?")


def _failure(error: OAuthError) -> ToolError:
    if isinstance(error, PreRegistrationRequiredError):
        uri = error.redirect_uri
        return ToolError(
            f"{error.issuer} does not let a client register itself. Register one with the redirect "
            f"URI {uri}, write its `client_id` under `oauth`, and pass that URI's port as `--port`."
        )
    said = error.description and f'The server says: "{one_line(error.description, 300)}"'
    sentences = [described(error), said, _FIXES.get(error.reason)]
    return ToolError(". ".join(filter(None, sentences)) + ".")


async def log_in(sign_in: SignIn, say: Callable[[str], None], port: int, browser: bool) -> bool:
    """Whether the sign-in can be refreshed. Raises ToolError."""
    try:
        TokenStore(sign_in.home).create()
    except OSError as error:
        fix = "Set FLOW_HOME to a folder that you may write to"
        raise ToolError(f"{sign_in.home} cannot hold tokens: {error.strerror}. {fix}.") from None
    person, issuer = _Browser(say, browser and _has_browser()), None
    try:
        if sign_in.client_id:
            found = await user_auth(sign_in._replace(client_id=None)).discover()
            issuer = found.authorization_server.issuer
        auth = user_auth(sign_in, issuer, port=port, steps=person)
        await authorize_in_browser(auth, open_url=person.open, timeout=_WAIT_SECONDS)
        tokens = await auth.get_tokens()
    except OAuthError as error:
        raise _failure(error) from None
    return bool(tokens and tokens.refresh_token)


async def log_out(sign_in: SignIn) -> bool | None:
    """Whether the server revoked the tokens; None if there were none. Raises ToolError."""
    try:
        auth = user_auth(sign_in)
        return await auth.delete_tokens() if await auth.get_tokens() else None
    except OAuthError as error:
        raise _failure(error) from None
