"""Who may talk to the HTTP server, and which runs each caller reaches."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from flowengine.errors import Invalid
from flowengine.serving.errors import RequestError
from flowengine.text import one_line

TOKEN_VARIABLE = "FLOW_SERVE_TOKEN"
MAKE_A_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
ROLES = ("run", "read", "decide")
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Caller:
    name: str
    may: frozenset[str]
    user: str | None = None  # the person for whom a back end makes this request

    @property
    def by(self) -> str:
        """As the trace names it. No name holds a colon."""
        return self.name if self.user is None else f"{self.name}:{self.user}"

    @property
    def labels(self) -> dict[str, str]:
        """Those of a run that it starts."""
        return {"caller": self.name} | ({} if self.user is None else {"user": self.user})

    def scope(self, role: str) -> dict[str, str]:
        """The labels that a run must have for this caller to reach it in that role.

        `read` and `decide` reach every run. So does `run`, in a caller that has all three.
        """
        if self.user is not None and "run" in self.may:
            return self.labels
        if self.user is not None and role == "read":
            return {"user": self.user}
        reaches_all = self.may.issuperset(ROLES if role == "run" else [role])
        return {} if reaches_all else self.labels

    def reaches(self, labels: Mapping[str, str], role: str) -> bool:
        return self.scope(role).items() <= labels.items()

    def require(self, *roles: str) -> None:
        """Raises RequestError unless it has one of them."""
        if self.may.isdisjoint(roles):
            wanted = " or ".join(f"`{role}`" for role in roles)
            message = f"This needs the role {wanted}, which the token of `{self.name}` lacks."
            raise RequestError("forbidden", message)


#: The caller of a server that has no token, and that of FLOW_SERVE_TOKEN.
ANYONE = Caller("anonymous", frozenset(ROLES))
OPERATOR = Caller(TOKEN_VARIABLE, frozenset(ROLES))


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def _host_name(authority: str) -> str | None:
    """`NAME` of `NAME[:PORT]`."""
    found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", authority.lower(), re.ASCII)
    return (found[1] or found[2]) if found else None


class Access:
    def __init__(self, host: str, names: Sequence[str], tokens: Mapping[str, Caller]) -> None:
        """`tokens` gives each caller by its token. Raises Invalid, before anything listens."""
        if not tokens and (names or not _is_loopback(host)):
            flag = f"--allow-host {names[0]}" if names else f"--host {host}"
            raise Invalid(
                f"With {flag}, other machines can start runs, so the server needs a bearer token "
                f"in {TOKEN_VARIABLE}, or --tokens. {MAKE_A_TOKEN}"
            )
        for name in names:
            if _host_name(name) is None:
                raise Invalid(f"--allow-host takes a name such as flows.example.com, not `{name}`.")
        self._names = {*_LOOPBACK_NAMES, host.lower(), *map(_host_name, names)}
        self._tokens = [(token.encode(), caller) for token, caller in tokens.items()]
        self.needs_token = bool(tokens)
        self.callers = {caller.name for caller in tokens.values()}
        #: Tried in turn on the headers of a request that brings no token.
        self.authenticators: list[Callable[[Mapping[str, str]], Caller | None]] = []

    def check_origin(self, headers: Mapping[str, str], local_address: str, is_page: bool) -> None:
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

    def caller_for(self, token: str) -> Caller | None:
        given = token.strip().encode(errors="replace")
        # A list, so that the time taken does not tell which token matched.
        found = [caller for known, caller in self._tokens if hmac.compare_digest(given, known)]
        return found[0] if found else None

    def identify(self, headers: Mapping[str, str], takes_password: bool = False) -> Caller | None:
        """`takes_password`: the token may come as the password of Basic authentication."""
        token = _credential(headers.get("authorization", ""), takes_password)
        if token is not None and self.needs_token:
            return self.caller_for(token)
        for authenticate in self.authenticators:
            if caller := authenticate(headers):
                return caller
        return None if self.needs_token else ANYONE


def _is_origin(origin: str, host: str) -> bool:
    with suppress(ValueError):
        return urlsplit(origin).netloc.lower() == host.lower()
    return False


def _credential(authorization: str, takes_password: bool) -> str | None:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic" and takes_password:
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2].decode()
    return value if scheme.lower() == "bearer" else None
