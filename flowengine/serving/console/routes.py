"""The routes under `/ui`. Starting, messages, decisions and events use those of the HTTP API."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from fastapi import APIRouter, Request, Response

from flowengine.errors import Invalid
from flowengine.serving import requests
from flowengine.serving.access import Access, Caller
from flowengine.serving.archive import Archive
from flowengine.serving.catalog import needs_message
from flowengine.serving.console import documents, inbox, run_list
from flowengine.serving.console.chat import chat_data
from flowengine.serving.console.forms import input_fields
from flowengine.serving.console.index import RunIndex
from flowengine.serving.console.quotas import quotas_data
from flowengine.serving.console.sessions import OneTimeLink
from flowengine.serving.console.signing_in import SignIn
from flowengine.serving.errors import RequestError, invalid
from flowengine.serving.runs import store_errors
from flowengine.threads import in_thread
from flowengine.trace.codec import Trace
from flowengine.trace.events import for_people
from flowengine.trace.selection import moment
from flowengine.trace.state import pending_of
from flowengine.values import Json, encode
from flowengine.views.page import page_data

T = TypeVar("T")
_MAX_LISTED = 1000
_FILTERS = ("q", "status", "workflow", "since")


async def _read(work: Callable[[], T]) -> T:
    with store_errors():
        return await in_thread(work)


async def _answer(work: Callable[[], Json | None]) -> Response:
    body = await _read(lambda: None if (found := work()) is None else encode(found))
    return Response(body, 200, None, "application/json") if body else Response(status_code=204)


def _caller(request: Request, *roles: str) -> Caller:
    caller: Caller | None = request.state.caller
    if caller is None:
        raise RequestError("unauthorized", "Sign in first.")
    caller.require(*roles)
    return caller


def _number(request: Request, name: str, maximum: int) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not (re.fullmatch("[0-9]{1,15}", text) and int(text) <= maximum):
        raise invalid((name, f"`{name}` takes a number from 0 to {maximum:,}"))
    return None if text is None else int(text)


def _filters(request: Request) -> run_list.Filters:
    requests.check_query(request, *_FILTERS, "limit")
    search, status, workflow, age = (request.query_params.get(name, "") for name in _FILTERS)
    try:
        return run_list.Filters(search, status, workflow, age and moment(age, "`since`"))
    except Invalid as error:
        raise invalid(("since", str(error))) from None


class _Console:
    def __init__(self, archive: Archive, sign_in: SignIn) -> None:
        self._archive, self._sign_in, self._index = archive, sign_in, RunIndex(archive)
        self._plans, self._is_whole_store = list(archive.catalog.values()), not archive.labels
        self._workflows = [
            {
                "name": name,
                "description": plan.root.description,
                "isChat": plan.root.single_agent is not None,
                "needsMessage": needs_message(plan),
                "fields": input_fields(plan.root.inputs),
            }
            for name, plan in archive.catalog.items()
        ]

    def _visitor(self, request: Request) -> Caller | None:
        return self._sign_in.sessions.visitor(request.headers) or request.state.caller

    def _boot(self, caller: Caller | None) -> Json:
        """What a document starts from. Nobody learns of the workflows before signing in."""
        if caller is None:
            return {"signIn": self._sign_in.method}
        return {
            "signIn": self._sign_in.method,
            "caller": {"name": caller.name, "may": sorted(caller.may)},
            "workflows": self._workflows if "run" in caller.may else [],
            "hasQuotas": any(plan.root.quotas for plan in self._plans),
            "isWholeStore": self._is_whole_store,
        }

    def _trace(self, run: str, caller: Caller) -> Trace:
        caller.require("read")
        self._archive.reach(run, caller, "read")
        return replace(self._archive.trace(run), location=run)

    def _version(self, run: str) -> str:
        summary = self._archive.store.summary(run)
        return f"{summary.updated} {summary.status}"

    def _standing(self, run: str, trace: Trace, version: str, caller: Caller) -> Json:
        """For the buttons on a run's page."""
        started = self._archive.opening(run)[1]
        return {
            "run": run,
            "version": version,
            "status": trace.status,
            "waits": len(for_people(pending_of(trace))),
            "isChat": self._archive.is_chat(started),
            "isOwn": "run" in caller.may and caller.reaches(started.labels, "run"),
        }

    async def screen(self, request: Request) -> Response:
        return Response(
            documents.screen(self._boot(self._visitor(request))), 200, None, "text/html"
        )

    async def run_page(self, run: str, request: Request) -> Response:
        caller, other = self._visitor(request), request.path_params.get("other")
        if caller is None or ("read" not in caller.may and other is None):
            return await self.screen(request)
        boot = self._boot(caller)

        def render() -> str:
            self._archive.reach(run, caller, "read")
            version, trace = self._version(run), self._trace(run, caller)
            standing = {} if other else {"standing": self._standing(run, trace, version, caller)}
            second = self._trace(other, caller) if other else None
            return documents.run_page(boot | standing, trace, second)

        try:
            return Response(await _read(render), 200, None, "text/html")
        except RequestError as error:
            return Response(documents.screen(boot | error.body()), error.status, None, "text/html")

    async def page_data(self, run: str, request: Request) -> Response:
        """204 if the run is still at `version`."""
        caller = _caller(request, "read")
        requests.check_query(request, "version")

        def news() -> Json | None:
            self._archive.reach(run, caller, "read")
            if (version := self._version(run)) == request.query_params.get("version"):
                return None
            trace = self._trace(run, caller)
            return page_data(trace) | {"standing": self._standing(run, trace, version, caller)}

        return await _answer(news)

    async def runs(self, request: Request) -> Response:
        caller, filters = _caller(request, "run", "read"), _filters(request)
        limit = _number(request, "limit", _MAX_LISTED) or 50
        return await _answer(
            lambda: run_list.newest(self._archive, self._index, filters, caller, limit)
        )

    async def totals(self, request: Request) -> Response:
        caller, filters = _caller(request, "run", "read"), _filters(request)
        return await _answer(lambda: run_list.totals(self._index, filters, caller))

    async def inbox(self, request: Request) -> Response:
        _caller(request, "read")
        requests.check_query(request, "view", "limit")
        limit = _number(request, "limit", _MAX_LISTED) or 0
        listed = inbox.decided if request.query_params.get("view") == "decided" else inbox.waiting

        def items() -> Json:
            rows = self._index.rows()
            total = sum(row.waits for row in rows)
            return {"total": total, "items": listed(self._archive.store, rows, limit)}

        return await _answer(items)

    async def wait(self, run: str, request: Request) -> Response:
        caller = _caller(request, "read")
        requests.check_query(request, "at", "seq")
        at, seq = request.query_params.get("at", ""), _number(request, "seq", 10**14)
        return await _answer(lambda: inbox.wait_data(run, self._trace(run, caller), at, seq))

    async def chat(self, run: str, request: Request) -> Response:
        caller = _caller(request, "run", "read")
        return await _answer(lambda: chat_data(self._archive, run, caller))

    async def quotas(self, request: Request) -> Response:
        _caller(request, "read")
        store = self._archive.store
        return await _answer(
            lambda: {"quotas": quotas_data(store, self._plans, self._is_whole_store)}
        )


def console_routes(archive: Archive, access: Access, link: OneTimeLink | None) -> APIRouter:
    sign_in = SignIn(access, link)
    router, console = APIRouter(prefix="/ui"), _Console(archive, sign_in)
    router.post("/session")(sign_in.begin)
    router.delete("/session")(sign_in.end)
    router.post("/link")(sign_in.print_link)
    router.get("/api/runs")(console.runs)
    router.get("/api/totals")(console.totals)
    router.get("/api/inbox")(console.inbox)
    router.get("/api/quotas")(console.quotas)
    router.get("/api/runs/{run}/page")(console.page_data)
    router.get("/api/runs/{run}/wait")(console.wait)
    router.get("/api/runs/{run}/chat")(console.chat)
    router.get("/runs/{run}")(console.run_page)
    router.get("/runs/{run}/compare/{other}")(console.run_page)
    router.get("")(console.screen)
    router.get("/{screen:path}")(console.screen)
    return router
