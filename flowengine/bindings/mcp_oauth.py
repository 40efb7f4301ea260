"""Sends and refreshes the token of a sign-in, through the SDK. Nothing here opens a browser."""

import json
import logging
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
)

from flowengine.bindings.base import ToolError
from flowengine.bindings.mcp_delivery import Delivery, current_delivery
from flowengine.bindings.mcp_oauth_settings import SignIn
from flowengine.bindings.mcp_tokens import TokenStore
from flowengine.net.oauth_client import oauth_client
from flowengine.text import one_line

#: The SDK's advice is for those who call it from Python.
_SDK_ADVICE = re.compile(r"\. (?:(?!\. ).)*(?:ServerSettings|\w=).*")
_FIXES = {
    "insecure_server_url": "Give `url` an https:// address",
    "invalid_url": "Check `url`",
    "client_rejected": "Check `client_id` and `client_secret`",
    "store_failed": "Check that you may read and write the folder `oauth` of FLOW_HOME",
}


def user_auth(
    sign_in: SignIn,
    issuer: str | None = None,
    *,
    port: int = 0,
    steps: OAuthSteps | None = None,
) -> UserAuth:
    """A client's secret goes only to `issuer`: by default, that of the stored tokens."""
    store, account = TokenStore(sign_in.home), json.dumps([sign_in.client_id, sign_in.scopes])

    def auth_of(app: OAuthApp) -> UserAuth:
        return app.auth(sign_in.url, user_id="flow", account=account)

    async def settings(_: AuthContext) -> ServerSettings:
        client, known = None, issuer
        if sign_in.client_id and not known:
            tokens = await auth_of(OAuthApp("flowengine", store=store)).get_tokens()
            known = tokens.authorization_server.issuer if tokens else None
        if sign_in.client_id and known:
            client = RegisteredClient(
                issuer=known, client_id=sign_in.client_id, client_secret=sign_in.client_secret
            )
        return ServerSettings(client=client, scopes=sign_in.scopes or None)

    app = OAuthApp(
        "flowengine",
        store=store,
        redirect_uri=f"http://127.0.0.1:{port}/{{issuer_hash}}/callback",
        server_settings=settings,
        steps=steps,
        http_client_factory=oauth_client,
    )
    return auth_of(app)


def described(error: OAuthError) -> str:
    """The cause and any fix, with no full stop."""
    text = _SDK_ADVICE.sub("", str(error)).rstrip(".")
    if isinstance(error.__cause__, OSError | httpx2.RequestError) and str(error.__cause__):
        text += f": {error.__cause__}".rstrip(".")
    text = one_line(text[:1].lower() + text[1:], 500)
    return f"{text}. {_FIXES[error.reason]}" if error.reason in _FIXES else text


class NoToken(OAuthError):
    """Worded for the user. As an OAuthError, it fails one request and not the connection."""


def _no_token(error: OAuthError, sign_in: SignIn) -> NoToken:
    if not isinstance(error, AuthorizationRequiredError):
        advice = ". Try again later" if isinstance(error, OAuthUnavailableError) else ""
        is_advised = error.reason in _FIXES
        return NoToken(f"cannot get a token: {described(error)}{'' if is_advised else advice}")
    if error.reason == "no_tokens":
        return NoToken(f"you are not signed in. Run {sign_in.command}")
    if error.reason == "insufficient_scope":
        wanted = one_line(" ".join(error.challenge.scopes if error.challenge else ()), 200)
        lacking = f"the scopes `{wanted}`" if wanted else "more scopes"
        return NoToken(
            f"the server needs {lacking}. List them in `oauth.scopes`, then run {sign_in.command}"
        )
    return NoToken(f"the sign-in has ended ({described(error)}). Run {sign_in.command}")


def no_token_in(error: BaseException | None) -> NoToken | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(no_token_in, error.exceptions)), None)
    return error if isinstance(error, NoToken | None) else no_token_in(error.__cause__)


@contextmanager
def quiet_sdk() -> Iterator[None]:
    """With no handler, Python would print the SDK's warnings in a program that embeds us."""
    logger, handler = logging.getLogger("mcp"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


async def check_signed_in(sign_in: SignIn) -> None:
    """Raises ToolError. An outage is none, since it may be over by the time of a call."""
    try:
        with quiet_sdk():
            await user_auth(sign_in).get_access_token()
    except OAuthError as error:
        if not isinstance(error, OAuthUnavailableError) or error.reason in _FIXES:
            raise ToolError(f"{_no_token(error, sign_in)}.") from None


class TokenAuth(httpx2.Auth):
    """The SDK's flow, which also tells a call's `Delivery` what was really sent."""

    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in
        self._auth: UserAuth | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        delivery = current_delivery.get() or Delivery()
        try:
            self._auth = self._auth or user_auth(self._sign_in)
            async with aclosing(self._auth.async_auth_flow(request)) as flow:
                with delivery.waiting_for_token():
                    request = await anext(flow)
                while True:
                    if "authorization" not in request.headers:  # The SDK would try without.
                        raise AuthorizationRequiredError(reason="no_tokens")
                    if delivery.is_given_up:
                        raise OAuthUnavailableError("It came too late")
                    response = yield request
                    if Challenge.from_response(response, self._sign_in.url):
                        delivery.forget_last_request()
                    with delivery.waiting_for_token():
                        request = await flow.asend(response)
        except StopAsyncIteration:
            return
        except OAuthError as error:
            raise _no_token(error, self._sign_in) from None
