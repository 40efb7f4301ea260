"""The routes that begin and end a session."""

import time

from fastapi import Request, Response

from flowengine.serving import requests
from flowengine.serving.access import Access
from flowengine.serving.console.sessions import (
    SESSION_SECONDS,
    OneTimeLink,
    Sessions,
    cookie_name,
)
from flowengine.serving.errors import RequestError
from flowengine.serving.runs import log
from flowengine.values import encode

_BODY = {"properties": {"token": {"type": "string"}, "link": {"type": "string"}}, "required": []}
_PRINT_SECONDS = 2.0


class SignIn:
    def __init__(self, access: Access, link: OneTimeLink | None) -> None:
        self.sessions, self._access, self._link = Sessions(), access, link
        self.method = "link" if link else "token" if access.needs_token else None
        self._printed = -_PRINT_SECONDS
        access.authenticators.append(self.sessions.authenticate)

    async def begin(self, request: Request) -> Response:
        body = await requests.body_of(request, _BODY)
        if self._link:
            caller = self._link.use(body.get("link", ""))
            problem = "This link has been used, or is from an earlier start."
        else:
            caller = self._access.caller_for(body.get("token", ""))
            problem = "This server has no such token. Check that you copied all of it."
        if caller is None:
            raise RequestError("unauthorized", problem)
        self.sessions.end(request.headers)
        response = Response(encode({"name": caller.name}), media_type="application/json")
        response.set_cookie(
            cookie_name(request.headers),
            self.sessions.begin(caller),
            max_age=SESSION_SECONDS,
            secure=request.headers.get("origin", "").startswith("https:"),  # as behind a proxy
            httponly=True,
            samesite="lax",  # so that a link to a run works from a chat or a ticket
        )
        return response

    async def end(self, request: Request) -> Response:
        self.sessions.end(request.headers)
        response = Response(status_code=204)
        response.delete_cookie(cookie_name(request.headers))
        return response

    async def print_link(self) -> Response:
        """Anyone may ask, since only the person at the terminal gets it."""
        if self._link is None:
            raise RequestError("not_found", "This server has no links. Sign in with a token.")
        if time.monotonic() > self._printed + _PRINT_SECONDS:
            self._printed = time.monotonic()
            log(f"A browser asked for a link. This one works once: {self._link.url}")
        return Response(status_code=204)
