"""What an HTTP request may hold. The OpenAPI document is made from the same schemas."""

import asyncio
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from fastapi import Request

from flowengine.schemas import schema_errors
from flowengine.serving.access import Caller
from flowengine.serving.archive import ListQuery
from flowengine.serving.catalog import MAX_BODY_BYTES
from flowengine.serving.errors import RequestError, invalid
from flowengine.serving.status import STATUSES
from flowengine.spec.document import MAX_DEPTH
from flowengine.text import listed, nearest, one_line, suggest
from flowengine.trace.events import Verdict
from flowengine.values import Json, decode, encode

MAX_WAIT_SECONDS = 300
MAX_KEY_CHARACTERS = 255
MAX_USER_CHARACTERS = 200
DEFAULT_LISTED, MAX_LISTED = 50, 1000
_BODY_SECONDS = 30
USER = {
    "type": "string",
    "minLength": 1,
    "maxLength": MAX_USER_CHARACTERS,
    "description": "the person for whom a back end makes the request",
}


def _body(required: list[str], **properties: Json) -> Json:
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties | {"user": USER}, "required": required}


def _decision(*required: str, **more: Json) -> Json:
    at = {
        "type": ["string", "array"],
        "items": {"type": "string"},
        "minItems": 1,
        "description": "the `at` of an entry of the run's `pending`, or a list of them",
    }
    seq = {
        "type": "integer",
        "minimum": 0,
        "description": "the `seq` of the status that this decision is based on",
    }
    return _body(["at", *required], at=at, **more, seq=seq)


_MESSAGE = {"type": "string", "description": "what the user says"}
START_BODY = _body([], inputs={"type": "object"}, message=_MESSAGE)
MESSAGE_BODY = _body(["message"], message=_MESSAGE)
CANCEL_BODY = _body([])
DECISION_BODIES: Mapping[Verdict, Json] = {
    "approve": _decision(
        arguments={"type": "object", "description": "those to change; the others stay"}
    ),
    "deny": _decision(text={"type": "string", "description": "why, which the model is told"}),
    "answer": _decision("text", text={"type": "string", "description": "the answer"}),
    "rerun": _decision(),
    "skip": _decision(),
}


async def _bytes_of(request: Request) -> bytes:
    too_large = RequestError(
        "too_large",
        f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. "
        "Pass a reference that a tool of the workflow looks up.",
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise RequestError("too_slow", f"The body took over {_BODY_SECONDS} s to arrive.") from None
    return bytes(body)


async def body_of(request: Request, schema: Json) -> Json:
    """An empty body stands for `{}`."""
    data = await _bytes_of(request)
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if data and media != "application/json":
        raise RequestError(
            "not_json", "Send the body as JSON, with `Content-Type: application/json`."
        )
    try:
        body = decode(encode(decode(data or b"{}")))  # As a trace holds it: no lone surrogates.
    except (ValueError, RecursionError) as error:
        cause = one_line(str(error), 200)
        limits = f"with finite numbers, nested at most {MAX_DEPTH} deep"
        raise RequestError("bad_request", f"Send JSON in UTF-8, {limits}. Here: {cause}.") from None
    fields = schema["properties"]
    if not isinstance(body, dict):
        raise invalid(("", f"the body must be an object with {listed(fields)}"))
    if (unknown := next((name for name in body if name not in fields), None)) is not None:
        name = one_line(unknown)
        hint = suggest(name, fields, "fields")
        if "inputs" in fields and not nearest(name, fields, cutoff=0.8):
            hint = 'a caller gives inputs only, as {"inputs": {"NAME": VALUE}}'
        raise invalid((name, f"unknown field `{name}`: {hint}"))
    problems = [
        (name, f"`{name}` is missing: give {fields[name]['description']}")
        for name in schema["required"]
        if name not in body
    ]
    for name, value in body.items():
        if not (name == "inputs" and isinstance(value, dict)):
            problems += [
                (name, f"`{name}`: {mismatch}") for mismatch in schema_errors(value, fields[name])
            ]
    if problems:
        raise invalid(*problems)
    return body


def check_query(request: Request, *known: str) -> None:
    known = (*known, "user")
    for name in request.query_params:
        if len(request.query_params.getlist(name)) > 1:
            raise invalid((name, f"the query parameter `{one_line(name)}` is given twice"))
        if name not in known:
            hint = suggest(one_line(name), known, "parameters")
            raise invalid((name, f"unknown query parameter `{one_line(name)}`: {hint}"))


def caller_of(request: Request, body: Json | None = None) -> Caller:
    """With the `user` that the query or the body names."""
    caller: Caller = request.state.caller
    users = {request.query_params.get("user"), (body or {}).get("user")}
    match [user for user in users if user is not None]:
        case []:
            return caller
        case [user] if 0 < len(user) <= MAX_USER_CHARACTERS and user.isprintable():
            return replace(caller, user=user)
        case [_]:
            raise invalid(("user", f"`user` takes 1 to {MAX_USER_CHARACTERS} printable characters"))
    raise invalid(("user", "the query and the body name different users: give one"))


def wait_of(request: Request) -> float:
    check_query(request, "wait")
    text = request.query_params.get("wait", "0")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text) or float(text) > MAX_WAIT_SECONDS:
        raise invalid(("wait", f"`wait` takes seconds, from 0 to {MAX_WAIT_SECONDS}"))
    return float(text)


def seq_of(request: Request) -> tuple[str, int]:
    """The last event that the caller has, and the field that says so."""
    check_query(request, "seq", "deltas")
    # A client that reconnects repeats its first URL, so the header is the newer of the two.
    header = request.headers.get("last-event-id")
    field, text = ("Last-Event-ID", header) if header else ("seq", request.query_params.get("seq"))
    if text is not None and not re.fullmatch(r"[0-9]{1,15}", text):
        raise invalid((field, f"`{field}` takes the `seq` of the last event that you have"))
    return field, int(text or 0)


def deltas_of(request: Request) -> bool:
    text = request.query_params.get("deltas", "false").lower()
    if text not in ("true", "false", "1", "0"):
        raise invalid(("deltas", "`deltas` takes `true` or `false`"))
    return text in ("true", "1")


def _several(request: Request, name: str, known: Collection[str], plural: str) -> list[str]:
    """Those that a parameter names, with commas between them."""
    given = [part for part in request.query_params.get(name, "").split(",") if part]
    for part in given:
        if part not in known:
            hint = suggest(one_line(part), known, plural)
            raise invalid((name, f"unknown {name} `{one_line(part)}`: {hint}"))
    return given


def list_query_of(request: Request, workflows: Collection[str]) -> ListQuery:
    check_query(request, "status", "workflow", "limit", "before")
    limit = request.query_params.get("limit") or str(DEFAULT_LISTED)
    if not re.fullmatch("[0-9]{1,9}", limit) or not 0 < int(limit) <= MAX_LISTED:
        raise invalid(("limit", f"`limit` takes a number of runs, from 1 to {MAX_LISTED:,}"))
    return ListQuery(
        _several(request, "status", STATUSES, "statuses"),
        _several(request, "workflow", workflows, "workflows"),
        int(limit),
        request.query_params.get("before") or None,
    )


def key_of(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_KEY_CHARACTERS:
        problem = f"`Idempotency-Key` takes 1 to {MAX_KEY_CHARACTERS} characters, such as a UUID"
        raise invalid(("Idempotency-Key", problem))
    return key
