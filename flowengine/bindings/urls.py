"""URLs and headers from templates, with each value escaped for where it lands."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from flowengine.bindings.arguments import check_stays_below
from flowengine.bindings.base import BindContext, ToolError
from flowengine.spec.nodes import YamlNode
from flowengine.templates import Template, Variables
from flowengine.templates.pieces import UNKNOWN, Piece, joined, reads, render_pieces, sketch
from flowengine.values import Json, as_text

_PAST_THE_HOST = re.compile(r"https?://[^/?#]+[/?#]", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
#: These say where a request goes, what it does, or where it ends.
ROUTING_HEADERS = {
    "host", "x-forwarded-host", "forwarded", "x-original-url", "x-rewrite-url",
    "x-http-method-override", "content-length", "transfer-encoding", "connection", "upgrade",
}  # fmt: skip


def escaped(text: str) -> str:
    return quote(text, safe="", errors="replace")


def checked_url(
    text: str, node: YamlNode, context: BindContext, args: Json | None = None
) -> Template:
    template = context.template(text, node, args)
    pieces = sketch(template)
    if not re.match(f"https?://[^/]|(https?)?{UNKNOWN}|$", joined(pieces).strip(), re.IGNORECASE):
        hint = "begin it with `https://` and a host"
        context.problems.error(node.place, "this is not an HTTP URL", hint)
    elif args is not None and reads(template, "args"):
        given = (at for at, piece in enumerate(pieces) if "args" in piece.origins)
        before = joined(pieces[: next(given, len(pieces))])
        if not re.search(r"[/?#]", re.sub(r"^[^/]*//", "", before)):
            hint = "write the host, and put `args` after a `/`"
            context.problems.error(node.place, "`args` cannot choose the host", hint)
    return template


def checked_headers(
    headers: Mapping[str, str], node: YamlNode, context: BindContext, args: Json | None = None
) -> dict[str, Template]:
    templates = {name: context.template(text, node / name, args) for name, text in headers.items()}
    for name, value in templates.items():
        if not _HEADER_NAME.fullmatch(name):
            hint = "use letters, digits and `-`; only a header's value is a template"
            context.problems.error((node / name).key, f"`{name}` is not a header name", hint)
        elif name.lower() in ROUTING_HEADERS and reads(value, "args"):
            message = f"`args` cannot fill `{name}`, which routes the request"
            context.problems.error(value.place, message, "write its value")
    return templates


def _in_host(piece: Piece, before: str) -> str:
    """An input may be the start of the URL, or a name inside its host."""
    is_name = re.fullmatch(r"[\w.:-]*", piece.text)
    if "args" in piece.origins or ("inputs" in piece.origins and before and not is_name):
        raise ToolError("That value would change the URL's host. Nothing was sent.")
    return piece.text.strip() if piece.origins else piece.text


def render_url(template: Template, variables: Variables) -> str:
    url, values, is_base = "", [], False
    for piece in render_pieces(template, variables):
        if not _PAST_THE_HOST.match(url):
            url = (url + _in_host(piece, url)).lstrip()
            is_base = bool(piece.origins)
            continue
        if piece.origins <= {"env"}:
            url = (url.removesuffix("/") if is_base and piece.text[:1] == "/" else url) + piece.text
        else:
            start = len(url)
            url += piece.text if piece.is_url_encoded else escaped(piece.text)
            values.append((start, len(url)))
        is_base = False
    path = re.split(r"[?#]", url := url.rstrip())[0]
    for start, end in values:
        if start <= len(path):
            segment_start = path.rfind("/", 0, start) + 1
            check_stays_below(path[segment_start:end] + path[end:].partition("/")[0])
    return url


def with_query(url: str, pairs: list[tuple[str, Any]]) -> str:
    texts = [(name, as_text(value)) for name, value in pairs if value is not None]
    query, url = urlencode(texts, errors="replace", quote_via=quote), url.partition("#")[0]
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def header_values(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    encoded = {}
    for name, value in headers.items():
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value.strip()):
            problem = f"The header `{name}` cannot hold a line break or a control character."
            raise ToolError(f"{problem} Nothing was sent.")
        encoded[name.lower().encode()] = value.strip().encode(errors="replace")
    return encoded
