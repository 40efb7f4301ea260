"""The HTTP routes."""

import re
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from flowengine.runs.decisions import Decision
from flowengine.runs.messages import Message
from flowengine.serving import requests
from flowengine.serving.access import Access, Caller
from flowengine.serving.answers import status_and_answer, with_answer
from flowengine.serving.errors import RequestError, invalid
from flowengine.serving.event_stream import EventStream
from flowengine.serving.openapi import document
from flowengine.serving.runs import Runs, store_errors
from flowengine.serving.visibility import EventFilter, visible_status
from flowengine.threads import in_thread
from flowengine.trace.events import RunStarted, Verdict
from flowengine.trace.status import ACTIVE
from flowengine.values import Json, encode

MAX_HELD = 1000  # event streams, and requests with `wait`
KEPT_HELD = 200  # of those, kept for the tokens in equal shares
_PAGE = re.compile(r"/runs/[^/]+/trace")
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "frame-ancestors 'none'",
}


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(body) + b"\n", status, headers, "application/json")


def _refused(request: Request | None, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        message = "There is no such route for this method. `GET /openapi.json` describes them all."
        error = RequestError(code, message, headers=error.headers)
    elif isinstance(error, ClientDisconnect):
        error = RequestError("bad_request", "The body was cut off.")
    elif not isinstance(error, RequestError):
        error = RequestError("internal", "The request met a bug in flowengine. The server logs it.")
    return _json(error.body(), error.status, error.headers)


def _is_browser(headers: Mapping[str, str]) -> bool:
    return "text/html" in headers.get("accept", "")


class _HeldStream(StreamingResponse):
    """Keeps its place among the held requests until it ends, however that comes about."""

    def __init__(self, content: AsyncIterator[bytes], place: ExitStack) -> None:
        super().__init__(content, 200, {"X-Accel-Buffering": "no"}, "text/event-stream")
        self._place = place

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._place:
            await super().__call__(scope, receive, send)


class _Routes:
    def __init__(self, runs: Runs, access: Access) -> None:
        self._runs, self._callers, self._held = runs, access.callers, Counter[str]()
        self._document = document(runs.archive.catalog, access.needs_token)

    @contextmanager
    def _holding(self, caller: Caller, is_held: bool = True) -> Iterator[None]:
        if is_held and self._held.total() + self._kept_for_others(caller) >= MAX_HELD:
            limit = f"its limit of {MAX_HELD:,} event streams and requests with `wait`"
            kept = ", counting those kept for other tokens" if self._kept_for_others(caller) else ""
            raise RequestError(
                "busy", f"The server is at {limit}{kept}. Close one, or ask without `wait`."
            )
        self._held[caller.name] += is_held
        try:
            yield
        finally:
            self._held[caller.name] -= is_held

    def _kept_for_others(self, caller: Caller) -> int:
        """So that a site's customers cannot lock its staff out."""
        others = self._callers - {caller.name}
        return sum(max(0, KEPT_HELD // len(self._callers) - self._held[name]) for name in others)

    async def _reach(self, run: str, caller: Caller, role: str) -> RunStarted:
        with store_errors():
            return await in_thread(self._runs.archive.reach, run, caller, role)

    async def _status(self, run: str, caller: Caller, wait: float = 0, is_own: bool = True) -> Json:
        return visible_status(await self._runs.status(run, wait), caller, is_own)

    async def index(self, request: Request) -> Response:
        if _is_browser(request.headers):
            return Response(status_code=303, headers={"Location": "/ui"})
        workflows = [
            {"name": name, "description": plan.root.description, "runs": f"/workflows/{name}/runs"}
            for name, plan in self._runs.archive.catalog.items()
        ]
        return _json({"workflows": workflows, "openapi": "/openapi.json"})

    async def openapi(self) -> Response:
        return _json(self._document)

    async def _reply(self, run: str, caller: Caller, message: Message, wait: float) -> Json:
        status, answer = await status_and_answer(self._runs, run, message, wait)
        return with_answer(visible_status(status, caller), answer)

    async def start(self, workflow: str, request: Request) -> Response:
        request.state.caller.require("run")
        wait, key = requests.wait_of(request), requests.key_of(request)
        body = await requests.body_of(request, requests.START_BODY)
        caller, inputs, message = requests.caller_of(request, body), body.get("inputs", {}), None
        with self._holding(caller, wait > 0):
            if "message" in body:
                self._runs.rates.admit(caller, None)
                message = Message(body["message"], "first", caller.by)
            run, is_new = await self._runs.start(workflow, inputs, key, caller, message)
            if message:
                status = await self._reply(run, caller, message, wait)
            else:
                status = await self._status(run, caller, wait)
        return _json(status, 202 if is_new else 200, {"Location": f"/runs/{run}"})

    async def message(self, run: str, request: Request) -> Response:
        request.state.caller.require("run")
        wait, key = requests.wait_of(request), requests.key_of(request) or uuid.uuid4().hex
        body = await requests.body_of(request, requests.MESSAGE_BODY)
        caller = requests.caller_of(request, body)
        with self._holding(caller, wait > 0):
            self._runs.rates.admit(caller, run)
            if not self._runs.archive.is_chat(await self._reach(run, caller, "run")):
                problem = "A message is for a single agent, and this run's workflow has `steps`."
                raise RequestError("conflict", problem)
            message = Message(body["message"], f"{caller.name}:{key}", caller.by)
            await self._runs.say(run, message)
            return _json(await self._reply(run, caller, message, wait))

    async def listing(self, request: Request) -> Response:
        query = requests.list_query_of(request, self._runs.archive.catalog)
        caller = requests.caller_of(request)
        caller.require("run", "read")
        with store_errors():
            found = await in_thread(self._runs.archive.page, query, caller)
        return _json({"runs": [visible_status(status, caller) for status in found]})

    async def status(self, run: str, request: Request) -> Response:
        wait, caller = requests.wait_of(request), requests.caller_of(request)
        caller.require("run", "read")
        await self._reach(run, caller, "read")
        with self._holding(caller, wait > 0):
            return _json(await self._status(run, caller, wait))

    def decision(self, verdict: Verdict) -> Callable[[str, Request], Awaitable[Response]]:
        async def decide(run: str, request: Request) -> Response:
            request.state.caller.require("decide")
            wait = requests.wait_of(request)
            body = await requests.body_of(request, requests.DECISION_BODIES[verdict])
            caller = requests.caller_of(request, body)
            # Here `user` is whoever decides, and not whose run it is.
            started = await self._reach(run, request.state.caller, "decide")
            addresses = [body["at"]] if isinstance(body["at"], str) else body["at"]
            text, seen = body.get("text"), body.get("seq")
            changes = body.get("arguments", {})
            if changes and len(set(addresses)) > 1:
                raise invalid(("arguments", "`arguments` changes one call: give one `at`"))
            decisions = [Decision(verdict, at, text, seen, caller.by, changes) for at in addresses]
            with self._holding(caller, wait > 0):
                await self._runs.decide(run, decisions)
                is_own = caller.reaches(started.labels, "run")
                return _json(await self._status(run, caller, wait, is_own))

        return decide

    async def cancel(self, run: str, request: Request) -> Response:
        request.state.caller.require("run", "decide")
        requests.check_query(request)
        caller = requests.caller_of(request, await requests.body_of(request, requests.CANCEL_BODY))
        await self._reach(run, caller, "decide")
        await self._runs.cancel(run)
        return _json(await self._status(run, caller))

    async def events(self, run: str, request: Request) -> Response:
        (field, after), caller = requests.seq_of(request), requests.caller_of(request)
        caller.require("run", "read")
        is_chat = self._runs.archive.is_chat(await self._reach(run, caller, "read"))
        stream = EventStream(
            self._runs, run, EventFilter(caller, is_chat), requests.deltas_of(request)
        )
        with ExitStack() as place:
            place.enter_context(self._holding(caller))
            status = await self._runs.status(run)
            if after > status["seq"]:
                raise invalid((field, f"`{field}` lies beyond the last event, {status['seq']}"))
            if after == status["seq"] and status["status"] not in ("waiting", *ACTIVE):
                return Response(status_code=204)  # It tells an EventSource not to reconnect.
            return _HeldStream(stream.frames(after), place.pop_all())

    async def page(self, run: str, request: Request) -> Response:
        from flowengine.views.page import render_page

        caller = requests.caller_of(request)
        caller.require("read")
        await self._reach(run, caller, "read")
        with store_errors():
            trace = replace(await in_thread(self._runs.archive.trace, run), location=run)
        page = await in_thread(render_page, trace)
        return Response(page.encode(errors="replace"), media_type="text/html")


def _admitted(access: Access, scope: Scope) -> Caller | None:
    """None only on the console's paths, which it guards itself. Raises RequestError."""
    headers, path, is_get = Headers(scope=scope), scope["path"], scope["method"] == "GET"
    is_trace = is_get and bool(_PAGE.fullmatch(path))
    is_console = f"{path}/".startswith("/ui/") or (is_get and path == "/" and _is_browser(headers))
    access.check_origin(headers, scope["server"][0], is_page=is_trace or (is_get and is_console))
    caller = access.identify(headers, takes_password=is_trace)
    if caller or is_console:
        return caller
    # A browser cannot be made to send a bearer token, but it asks for a password.
    challenge = 'Basic realm="flow serve"' if is_trace else "Bearer"
    message = "Send a token of this server as `Authorization: Bearer TOKEN`."
    raise RequestError("unauthorized", message, headers={"WWW-Authenticate": challenge})


def application(runs: Runs, access: Access, console: APIRouter) -> ASGIApp:
    # FastAPI's own documentation pages load scripts from other sites.
    app, routes = FastAPI(openapi_url=None, redirect_slashes=False), _Routes(runs, access)
    app.get("/")(routes.index)
    app.get("/openapi.json")(routes.openapi)
    app.post("/workflows/{workflow}/runs")(routes.start)
    app.get("/runs")(routes.listing)
    app.get("/runs/{run}")(routes.status)
    app.get("/runs/{run}/events")(routes.events)
    app.get("/runs/{run}/trace")(routes.page)
    app.post("/runs/{run}/messages")(routes.message)
    app.post("/runs/{run}/cancel")(routes.cancel)
    for verdict in requests.DECISION_BODIES:
        app.post(f"/runs/{{run}}/{verdict}")(routes.decision(verdict))
    app.include_router(console)
    for kind in (RequestError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refused)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp = app
        try:
            scope.setdefault("state", {})["caller"] = _admitted(access, scope)
        except RequestError as rejection:
            answer = _refused(None, rejection)
        await answer(scope, receive, send)

    return guarded
