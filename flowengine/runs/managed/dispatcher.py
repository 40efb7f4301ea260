"""A session in the place of the agent's model. Its id is the ticket of every turn."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from flowengine.bindings.workspace.hosted import hosted_names
from flowengine.compiler.plan import Plan
from flowengine.providers.anthropic import Messages
from flowengine.providers.base import ProviderError, Reply, StreamState
from flowengine.providers.checks import SHAPE_ERRORS, shape_error
from flowengine.providers.dispatch import Dispatcher, ModelCall
from flowengine.providers.rest import Rest
from flowengine.runs.managed import delivery
from flowengine.runs.managed.budget import SessionBudget
from flowengine.runs.managed.connection import SessionConnection
from flowengine.runs.managed.history import IDLE, History, Part, used
from flowengine.runs.managed.resources import session_for
from flowengine.runtime.budget.ledger import Account
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.environment import Connections, Environment
from flowengine.runtime.gate.gate import Gate
from flowengine.text import one_line
from flowengine.trace import events as e
from flowengine.trace.journal import Observer
from flowengine.trace.not_failures import SESSION_USAGE
from flowengine.trace.requests import reply_text
from flowengine.trace.state import reservation
from flowengine.trace.tally import Tally, total_tokens
from flowengine.values import Json

_BETA = "managed-agents-2026-04-01"
_AGENT = "main"
_LEAVE_SECONDS = 7  # Docker kills a process 10 seconds after SIGTERM.


class ManagedSession(Dispatcher, Observer):
    """It observes the trace, and so knows which events and how much usage are recorded."""

    def __init__(
        self, plan: Plan, started: e.RunStarted, environment: Environment, connections: Connections
    ) -> None:
        agent = plan.root.single_agent
        assert agent
        provider = environment.provider(agent.model)
        assert isinstance(provider, Messages)
        self._rest = Rest(provider, connections.transport, (_BETA,))
        self._plan, self._started, self._budget = plan, started, SessionBudget(plan, agent)
        self._price = agent.model.price and agent.model.price.under(agent.params)
        hosted = (tool.definitions or () for tool in plan.used_tools if tool.is_hosted)
        self._hosted = hosted_names(next(hosted, ()))
        self._connection: SessionConnection | None = None
        self._asked: e.ModelRequested | None = None  # the last with a ticket
        self._recorded, self._taken = Tally(), set[str]()
        self._call_ids: dict[str, str] = {}  # by address
        self._finished: dict[str, e.ToolFinished] = {}
        self._is_resumed = self._has_tried = False  # Until then, no session can exist.
        self._is_attached = self._must_restart = False
        self._outdated_idle: str | None = None  # It told of a budget that has been raised since.

    def event(self, event: e.Event) -> None:
        if isinstance(event, e.RunResumed):
            self._is_resumed = True
        elif isinstance(event, e.ToolFinished) and event.at in self._call_ids:
            self._finished[self._call_ids[event.at]] = event
        elif e.parent_of(event.at) == _AGENT:
            self._recorded.event(event)
            if isinstance(event, e.ModelRequested) and event.ticket:
                self._asked = event
                self._connection = self._connection or SessionConnection(self._rest, event.ticket)
            elif isinstance(event, e.ModelReply):
                self._taken.update(event.details.get("events", ()))
                ids = [block["id"] for block in event.content if block["type"] == "tool_use"]
                self._call_ids |= {f"{event.at}/call{n}": id for n, id in enumerate(ids, 1)}

    async def ticket(self, call: ModelCall) -> str:
        if e.parent_of(call.at) != _AGENT:  # A sub-agent is a tool, and runs here.
            return ""
        if self._asked and self._asked.ticket:
            return self._asked.ticket
        is_new, self._has_tried = not (self._is_resumed or self._has_tried), True
        try:
            return await session_for(
                self._rest, self._plan, self._started, call.request, self._budget.field, is_new
            )
        except SHAPE_ERRORS as error:
            raise shape_error(error) from None

    async def reply(self, ticket: str, call: ModelCall, stream: StreamState) -> Reply:
        assert self._connection
        try:
            reply = await self._next_reply(self._connection, call)
        except ProviderError as error:
            if self._budget.field and error.status == 400 and "budget" in str(error).lower():
                raise self._budget.reached(call.at) from None
            raise
        except SHAPE_ERRORS as error:
            raise shape_error(error) from None
        if text := reply_text(reply.content):
            stream.on_text(text)
        return reply

    async def _next_reply(self, connection: SessionConnection, call: ModelCall) -> Reply:
        await connection.open()
        if not self._is_attached:
            await self._attach(connection)
        history, request = History(connection.events), call.request
        due = delivery.answers(request, history, self._finished)
        if due := due + delivery.messages(request, history):
            self._must_restart = False
            await connection.send(due)
        while True:
            history = History(connection.events)
            if part := history.next_part(self._taken):
                if not (part.quiet and await connection.wait(part.quiet)):
                    return self._reply(history, part)
            elif history.rest is None:
                await connection.wait()
            elif history.rest == "budget_reached":
                if history.last_idle != self._outdated_idle:
                    raise self._budget.reached(call.at)
                await connection.wait()
            elif self._must_restart:
                await connection.send([delivery.going_on(request, history)])
                self._must_restart = False
            else:
                why = f": {one_line(history.error, 300)}" if history.error else ""
                message = f"the hosted session has stopped as `{history.rest}`{why}"
                raise ProviderError(message, retryable=False)

    async def _attach(self, connection: SessionConnection) -> None:
        """A resume may have changed the budget. A session that began with none can get none."""
        history = History(connection.events)
        self._must_restart = history.rest not in (None, "budget_reached", "terminated")
        if self._is_resumed and history.rest != "terminated":
            now = (await self._rest.json("GET", connection.path)).get("budget")
            if now and now.get("max_list_cost") != (self._budget.field or {}).get("max_list_cost"):
                self._outdated_idle = history.last_idle
                await self._rest.json("POST", connection.path, {"budget": self._budget.field})
        self._is_attached = True

    def _reply(self, history: History, part: Part) -> Reply:
        content, ids = history.content(part, self._hosted), [event["id"] for event in part.events]
        so_far = self._taken.union(ids)
        usage, cost = self._unrecorded([event for event in history.events if event["id"] in so_far])
        details: Json = {"events": ids}
        if part.ending:
            reason = part.ending["stop_reason"]["type"]
            if part.ending.get("stop_details"):
                details["stop_details"] = part.ending["stop_details"]
        else:
            reason = "tool_use" if any(b["type"] == "tool_use" for b in content) else "pause_turn"
        return Reply(content, reason, {**usage, "cost": cost}, details)

    def _unrecorded(self, events: list[Json]) -> tuple[dict[str, int], float | None]:
        tokens, cost = used(events, self._price)
        usage = {name: max(0, n - self._recorded.usage[name]) for name, n in tokens.items()}
        return usage, cost and round(max(0.0, cost - (self._recorded.cost_usd or 0)), 10)

    async def leave(self, status: str, gate: Gate, scope: LimitScope) -> str | None:
        """Stop the session, and record what it has used since its last turn. Gives a warning."""
        if not (self._connection and self._asked) or status == "waiting":
            return None
        warning = f"The hosted session {self._asked.ticket} may still be at work."
        with suppress(ProviderError, TimeoutError, *SHAPE_ERRORS):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await _interrupt(self._connection, keeps_calls=status != "stopped")
                warning = ""
        with suppress(*SHAPE_ERRORS):
            self._record_rest(self._connection.events, self._asked, gate, scope)
        return warning

    def _record_rest(
        self, events: list[Json], last: e.ModelRequested, gate: Gate, scope: LimitScope
    ) -> None:
        """As a try with no reply, which reserves just what it used, so that budgets count it."""
        usage, cost = self._unrecorded(events)
        if total_tokens(usage) or cost:
            asked = replace(last, at=f"{_AGENT}/session", ticket=None, added=None, lowered_by=None)
            asked.reserved_tokens, asked.reserved_usd = total_tokens(usage), cost or 0.0
            gate.record(asked)
            gate.record(
                e.ModelFailed(
                    at=asked.at, error=SESSION_USAGE, billed=True, usage=usage, cost_usd=cost
                )
            )
            Account(scope.quotas).charge(reservation(asked))

    async def aclose(self) -> None:
        if self._connection:
            await self._connection.aclose()


async def _interrupt(connection: SessionConnection, keeps_calls: bool) -> None:
    """`keeps_calls`: leave a session alone that waits for a tool, as a resume can answer it."""
    await connection.open()
    history = History(connection.events)
    waits = any(map(history.is_open, history.calls))
    if history.rest or (waits and keeps_calls):
        return
    known = {event["id"] for event in connection.events}
    await connection.send([{"type": "user.interrupt"}])
    while not any(
        event["type"] == IDLE
        and event["id"] not in known
        and event["stop_reason"]["type"] != "requires_action"
        for event in connection.events
    ):
        if not await connection.wait(1 if waits else None):  # An idle one may say nothing more.
            return
