"""Who is signed in. A browser holds a random cookie, and never the token."""

import hmac
import secrets
import time
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import NamedTuple

from starlette.requests import cookie_parser

from flowengine.serving.access import Caller

SESSION_SECONDS = 12 * 3600
_MAX_SESSIONS = 1000  # of one caller
#: No page of another origin can send it, since the server answers no CORS preflight.
_HEADER = "x-flow-console"


class _Session(NamedTuple):
    caller: Caller
    ends: float


def cookie_name(headers: Mapping[str, str]) -> str:
    """Browsers share cookies among a host's ports, so two servers there need two names."""
    port = headers.get("host", "").rpartition(":")[2]
    return f"flow_console_{port}" if port.isdecimal() else "flow_console"


def _digest(secret: str) -> bytes:
    """So that the time of a look-up tells nothing of the secret."""
    return sha256(secret.encode(errors="replace")).digest()


def _key(headers: Mapping[str, str]) -> bytes:
    return _digest(cookie_parser(headers.get("cookie", "")).get(cookie_name(headers), ""))


class Sessions:
    def __init__(self) -> None:
        self._open: dict[bytes, _Session] = {}

    def begin(self, caller: Caller) -> str:
        """Gives the cookie's value."""
        own = [key for key, session in self._open.items() if session.caller == caller]
        if len(own) >= _MAX_SESSIONS:
            del self._open[own[0]]
        secret = secrets.token_urlsafe(32)
        self._open[_digest(secret)] = _Session(caller, time.time() + SESSION_SECONDS)
        return secret

    def end(self, headers: Mapping[str, str]) -> None:
        self._open.pop(_key(headers), None)

    def visitor(self, headers: Mapping[str, str]) -> Caller | None:
        """For a page that a person opens, which changes nothing."""
        session = self._open.get(_key(headers))
        return session.caller if session and time.time() < session.ends else None

    def authenticate(self, headers: Mapping[str, str]) -> Caller | None:
        """For a request of the console's own scripts."""
        return self.visitor(headers) if _HEADER in headers else None


class OneTimeLink:
    """How the person at the terminal of `flow ui` signs in."""

    def __init__(self, caller: Caller, show: Callable[[str], None]) -> None:
        self._caller, self._show = caller, show
        self._server, self._code = "", secrets.token_urlsafe(24)

    def announce(self, server: str) -> None:
        self._server = server
        self._show(self.url)

    @property
    def url(self) -> str:
        """A browser sends nothing after `#`, so no log has it and no preview uses it up."""
        return f"{self._server}/ui#link={self._code}"

    def use(self, code: str) -> Caller | None:
        if not hmac.compare_digest(_digest(code), _digest(self._code)):
            return None
        self._code = secrets.token_urlsafe(24)
        return self._caller
