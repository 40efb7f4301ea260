"""The entries of `hosts`, and the URLs that they admit."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING, NamedTuple

from flowengine.text import one_line

if TYPE_CHECKING:
    import httpx

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ENTRY = re.compile(r"(\*|(?:\*\.)?[^\s*:/\\@?#,\[\]]+|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?")


class BadHost(ValueError):
    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.message, self.hint = message, hint


def _name_of(url: "httpx.URL") -> str:
    """One spelling of a host: lower case, in Punycode, and with no dot at its end."""
    name = url.raw_host.decode().lower().removesuffix(".")
    with suppress(ValueError):
        return str(ip_address(name))
    return name if re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", name) else ""


class Host(NamedTuple):
    written: str
    name: str  # for a wildcard, what a name must end in
    port: int | None
    is_wildcard: bool

    def admits(self, url: "httpx.URL") -> bool:
        name, default = _name_of(url), _DEFAULT_PORTS[url.scheme]
        fits = name.endswith(self.name) if self.is_wildcard else name == self.name
        port = default if url.port is None else url.port
        return bool(name) and fits and port == (self.port or default)


def parse_host(entry: str) -> Host:
    import httpx

    entry = entry.strip()
    if (found := _ENTRY.fullmatch(entry)) is None:
        raise _bad_host(entry)
    pattern, port = found[1], int(found[2]) if found[2] else None
    if port is not None and not 0 < port < 2**16:
        raise BadHost(f"{port} is not a port", "write one from 1 to 65535, or none")
    if pattern == "*":
        return Host(entry, "", port, is_wildcard=True)
    with suppress(httpx.InvalidURL, ValueError):
        if name := _name_of(httpx.URL(f"http://{pattern.removeprefix('*.')}")):
            is_wildcard = pattern.startswith("*.")
            return Host(entry, f".{name}" if is_wildcard else name, port, is_wildcard)
    raise _bad_host(entry)


def _bad_host(entry: str) -> BadHost:
    if "/" in entry and (url := re.match(r"(?:\w+://)?(?:[^/]*@)?([^/?#]+)", entry)):
        hint = f"write `{one_line(url[1])}`, which admits every path"
        return BadHost("this is a URL, and not a host", hint)
    hint = 'write one host in each entry, as `example.org`, "*.example.org" or "example.org:8080"'
    return BadHost(f"`{one_line(entry)}` is not a host", hint)
