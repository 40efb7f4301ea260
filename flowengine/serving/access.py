"""Who may talk to the HTTP server."""

import base64
import hmac
import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from flowengine.errors import Invalid
from flowengine.serving.errors import RequestError
from flowengine.text import one_line

TOKEN_VARIABLE = "FLOW_SERVE_TOKEN"
_MIN_TOKEN_LENGTH = 16
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'


def take_token() -> str | None:
    """Out of the environment, so that no workflow, tool or child process can read it there."""
    token = os.environ.pop(TOKEN_VARIABLE, None)
    return token and token.strip()


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def _host_name(authority: str) -> str | None:
    """`NAME` of `NAME[:PORT]`."""
    found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", authority.lower(), re.ASCII)
    return (found[1] or found[2]) if found else None


class Access:
    def __init__(self, host: str, names: Sequence[str], token: str | None) -> None:
        """Raises Invalid, before anything listens."""
        if token is None and (names or not _is_loopback(host)):
            flag = f"--allow-host {names[0]}" if names else f"--host {host}"
            raise Invalid(
                f"With {flag}, other machines can start runs, so the server needs a bearer token "
                f"in {TOKEN_VARIABLE}. {_MAKE_ONE}"
            )
        if token is not None and not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token):
            raise Invalid(
                f"{TOKEN_VARIABLE} needs at least {_MIN_TOKEN_LENGTH} characters, "
                f"in ASCII and with no spaces. {_MAKE_ONE}"
            )
        for name in names:
            if _host_name(name) is None:
                raise Invalid(f"--allow-host takes a name such as flows.example.com, not `{name}`.")
        self._names = {*_LOOPBACK_NAMES, host.lower(), *map(_host_name, names)}
        self._token = token
        self.needs_token = token is not None

    def check(self, headers: Mapping[str, str], local_address: str, is_page: bool) -> None:
        """Raises RequestError. `is_page`: a person may have followed a link here, in a browser."""
        host = headers.get("host", "")
        if _host_name(host) not in self._names | {local_address}:
            raise RequestError(
                "forbidden",
                f"This server does not answer to the host `{one_line(host)}`. "
                "Use its own address, or start it with `--allow-host NAME`.",
            )
        is_link = is_page and headers.get("sec-fetch-dest") == "document"
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
        if is_foreign or ("origin" in headers and not _is_origin(headers["origin"], host)):
            raise RequestError(
                "forbidden", "Pages of other origins may not call this server. Call it from yours."
            )
        if self._token is None:
            return
        given = _credential(headers.get("authorization", ""), is_page)
        if not hmac.compare_digest(given, self._token.encode()):
            # A browser cannot be made to send a bearer token, but it asks for a password.
            challenge = 'Basic realm="flow serve"' if is_page else "Bearer"
            message = "Send the server's token as `Authorization: Bearer TOKEN`."
            raise RequestError("unauthorized", message, headers={"WWW-Authenticate": challenge})


def _is_origin(origin: str, host: str) -> bool:
    with suppress(ValueError):
        return urlsplit(origin).netloc.lower() == host.lower()
    return False


def _credential(authorization: str, is_page: bool) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic" and is_page:
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode() if scheme.lower() == "bearer" else b""
