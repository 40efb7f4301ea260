"""One conversation's calls to models: each is looked up before it is made."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from flowengine.compiler.plan import BUDGETS
from flowengine.runtime.budget.ledger import Account
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.budget.planner import BudgetPlanner
from flowengine.runtime.conversation import Segment, model_of
from flowengine.runtime.gate.model_tries import ModelTries
from flowengine.runtime.gate.session import Session, changed_request
from flowengine.runtime.gate.tickets import Tickets
from flowengine.runtime.halts import OUT_OF_BUDGET
from flowengine.runtime.replay.difference import Difference
from flowengine.trace.events import (
    ContextFull,
    ModelRequested,
)
from flowengine.trace.requests import reply_text
from flowengine.trace.state import RunState, Spend, Turn, charge_for
from flowengine.values import Json


class ModelCalls:
    def __init__(self, session: Session, scope: LimitScope, tickets: Tickets) -> None:
        self._session, self._scope, self._mode = session, scope, session.mode
        self._planner = BudgetPlanner(scope)
        self._measured = ""  # the last address at which this process did
        self._tries = ModelTries(session, scope, self._planner, tickets)

    def release_reserve(self) -> None:
        """The agent has answered, so what was kept for its wrap-up is free for its guards."""
        self._planner.account.hold(Spend())

    def close(self) -> None:
        self._planner.account.close()

    async def context_full(
        self,
        at: str,
        segment: Segment,
        wrap_up: str | None,
        measure: Callable[[bool], Awaitable[ContextFull | None]],
    ) -> ContextFull | None:
        """None if the segment is to be sent as it is. What a recorded turn came from stands.

        `measure` is told whether an earlier process has stopped on this very request.
        """
        own, source, digest = self._session.state[at], self._mode.source, segment.digest

        def is_its_turn(request: ModelRequested) -> bool:
            return request.digest == digest and request.wrap_up != "context"

        if made := own.turn.request if own.turn else self._session.state.submitted.get(at):
            return None if is_its_turn(made) else own.full.get(digest)
        agent, other = segment.agent, self._session.source_entry(at)
        under = {"model": agent.model.name, **(vars(agent.context) if agent.context else {})}
        if source and other.turn and is_its_turn(other.turn.request):
            if source.matches(other.turn.request, segment, self._scope, wrap_up):
                return None
        elif source and (full := other.full.get(digest)):
            is_followed = other.turn or not self._mode.live_models
            if is_followed and (
                full.under == under or not source.edited or _is_as_resumed(source.state, under)
            ):
                return self._session.record(replace(full))
        if not self._mode.live_models:
            return None
        is_first_look, self._measured = self._measured != at, at
        full = own.full.get(digest)
        if is_first_look and own.refusals and full and full.action != "stop":
            return full  # A provider's batch has refused it, and what follows had to wait for room.
        self._scope.check()
        with self._scope.working():
            full = await measure(digest in own.full and own.full[digest].action == "stop")
        return full and self._session.record(replace(full, under=under))

    def would_send(self, at: str) -> bool:
        return self._session.would_send(at)

    async def count(self, segment: Segment) -> int | None:
        """Its input tokens, if the server can tell."""
        return await self._tries.count(segment, segment.model)

    async def ask_model(self, at: str, segment: Segment, wrap_up: str | None) -> Turn:
        """The reply at this turn's address. Raises ContextRefused if the segment can shrink.

        `wrap_up` names a limit that forbids tools.
        """
        turn = self._session.state[at].turn
        if turn and turn.request.digest != segment.digest:
            raise changed_request(self._scope, at, segment.agent.nodes[""].key)
        turn = turn or self._from_source(at, segment, wrap_up)
        if turn and self._scope.wraps_up and self._mode.live_models:
            self._tries.hold_after(turn, segment)
        while True:
            if turn:
                segment.model = model_of(turn.request, segment.agent)
                if segment.summary_of:  # One that was cut short is asked for at the next address.
                    return turn
                self._scope.note_text(reply_text(turn.reply.content))
                if not (turn.was_cut or self._has_more_room(turn, segment)):
                    return turn
            with self._scope.working():
                turn = await self._tries.obtain(
                    at, segment, wrap_up, turn, partial(self._wrap_up_from_source, at, segment)
                )

    def _wrap_up_from_source(self, at: str, segment: Segment, budget: str) -> Turn | None:
        """Under other budgets, a fork learns only from its planner that it wraps up here too."""
        turn = self._session.source_entry(at).turn
        if not turn or turn.request.wrap_up not in OUT_OF_BUDGET:
            return None
        # Only a shortened request names its budget.
        recorded, shortened = turn.request.wrap_up, turn.request.shortened
        if shortened != segment.shortened or (shortened and recorded != budget):
            return None
        under = self._scope.budget_limits if budget in BUDGETS else None
        return self._from_source(at, segment, recorded, wrap_up=budget, wrapped_under=under)

    def _from_source(
        self, at: str, segment: Segment, wrap_up: str | None, /, **changes: Any
    ) -> Turn | None:
        source, turn = self._mode.source, self._session.source_entry(at).turn
        is_tried_again = self._mode.live_models and self._session.state[at].is_tried_again
        if source is None or turn is None or is_tried_again:
            return None
        if not source.matches(turn.request, segment, self._scope, wrap_up):
            if self._mode.live_models:
                return None
            raise source.differs_in_request(turn.request, segment, wrap_up)
        request = replace(turn.request, ticket=None, quota_pools=[], **changes)
        self._tries.record(request, segment, model_of(request, segment.agent))
        reply = replace(turn.reply, reused=self._mode.live_models or turn.reply.reused)
        self._session.record(reply)
        # A fork's steps count what they reuse, so that they end as before. Its run does not.
        budgets = [budget for budget in self._scope.budgets if budget.owner or not reply.reused]
        Account(budgets).charge(charge_for(request, reply))
        if source.edited and not self._mode.live_models:
            for budget in budgets:
                if budget.spent > budget.limit.value and budget.limit.place:
                    message = f"{budget.title} does not cover the recorded calls"
                    raise source.differs(Difference(at, request.seq, budget.limit.place, message))
        return Turn(request, reply)

    def _has_more_room(self, turn: Turn, segment: Segment) -> bool:
        """Whether a resume has raised `max_tokens` for a reply that stopped the run on it."""
        return (
            turn.reply.stop_reason == "max_tokens"
            and turn.request.max_tokens < segment.agent.max_tokens
            and "max_tokens" not in self._scope.limits["allowed_stop_reasons"].value
            and self._mode.live_models
        )


def _is_as_resumed(source: RunState, under: Json) -> bool:
    """Whether a resume changed the source's `context`, and may have changed it to this."""
    events = [full for entry in source.entries.values() for full in entry.full.values()]
    since = [full.under for full in events if full.seq > source.resumed_seq]
    return source.was_changed and (under in since or not since)
