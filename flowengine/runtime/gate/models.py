"""One conversation's calls to models: looked up, or else reserved, recorded, sent and retried."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from flowengine.compiler.plan import BUDGETS, Model
from flowengine.providers.base import ProviderError, Reply, StreamState
from flowengine.providers.prices import cost_of
from flowengine.providers.retries import PatientRateLimiter, RateLimiter
from flowengine.providers.usage import counters, reported_cost
from flowengine.providers.vendors import well_known_name
from flowengine.runtime.budget.ledger import Account
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.budget.planner import Admission, BudgetPlanner, ModelTry
from flowengine.runtime.conversation import Segment
from flowengine.runtime.gate import fallback
from flowengine.runtime.gate.session import Session, changed_request
from flowengine.runtime.halts import failure
from flowengine.runtime.replay.difference import Difference
from flowengine.runtime.replay.recorded_run import model_of
from flowengine.trace.events import (
    FORMAT,
    ContextFull,
    FellBack,
    ModelFailed,
    ModelReply,
    ModelRequested,
)
from flowengine.trace.requests import reply_text
from flowengine.trace.state import RunState, Spend, Turn, charge_for
from flowengine.trace.tally import total_tokens
from flowengine.values import Json


class ContextRefused(Exception):
    """The server says that the request is too long for its model."""

    def __init__(self, message: str, window: int) -> None:
        super().__init__(message)
        self.window = window  # 0 if it names none


class ModelCalls:
    def __init__(self, session: Session, scope: LimitScope) -> None:
        self._session, self._scope, self._mode = session, scope, session.mode
        self._planner = BudgetPlanner(scope)
        self._counts: dict[tuple[str, str, bool], int | None] = {}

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

        def is_its_turn(turn: Turn | None) -> bool:
            return bool(
                turn and turn.request.digest == digest and turn.request.wrap_up != "context"
            )

        if own.turn:
            return None if is_its_turn(own.turn) else own.full.get(digest)
        agent, other = segment.agent, self._session.source_entry(at)
        under = {"model": agent.model.name, **dict(agent.context or {})}
        if source and other.turn and is_its_turn(other.turn):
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
        self._scope.check()
        with self._scope.working():
            full = await measure(digest in own.full and own.full[digest].action == "stop")
        return full and self._session.record(replace(full, under=under))

    def would_send(self, at: str) -> bool:
        return self._session.would_send(at)

    async def count(self, segment: Segment) -> int | None:
        """Its input tokens, if the server can tell."""
        return await self._count(segment, segment.model)

    async def ask_model(self, at: str, segment: Segment, wrap_up: str | None) -> Turn:
        """The reply at this turn's address. Raises ContextRefused if the segment can shrink.

        `wrap_up` names a limit that forbids tools.
        """
        turn = self._session.state[at].turn
        if turn and turn.request.digest != segment.digest:
            raise changed_request(self._scope, at, segment.agent.nodes[""].key)
        turn = turn or self._from_source(at, segment, wrap_up)
        while True:
            if turn:
                segment.model = model_of(turn.request, segment.agent)
                if segment.summary_of:  # One that was cut short is asked for at the next address.
                    return turn
                self._scope.note_text(reply_text(turn.reply.content))
                if not (turn.was_cut or self._has_more_room(turn, segment)):
                    return turn
            with self._scope.working():
                turn = await self._obtain(at, segment, wrap_up, turn)

    def _from_source(self, at: str, segment: Segment, wrap_up: str | None) -> Turn | None:
        source, turn = self._mode.source, self._session.source_entry(at).turn
        is_tried_again = self._mode.live_models and self._session.state[at].is_tried_again
        if source is None or turn is None or is_tried_again:
            return None
        if not source.matches(turn.request, segment, self._scope, wrap_up):
            if self._mode.live_models:
                return None
            raise source.differs_in_request(turn.request, segment, wrap_up)
        request = self._record(
            replace(turn.request), segment, model_of(turn.request, segment.agent)
        )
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

    def _record(self, request: ModelRequested, segment: Segment, model: Model) -> ModelRequested:
        request.parts, parts = segment.part_keys(model), segment.parts(model)
        for name, key in request.parts.items():
            self._session.store_part(key, parts[name])
        request.agent, request.carries_on = segment.agent.name, segment.carries_on
        request.withheld = self._scope.is_withheld
        earlier = self._session.state[request.at].asked
        request.added = None if earlier and earlier.digest == request.digest else segment.added
        return self._session.record(request)

    def _has_more_room(self, turn: Turn, segment: Segment) -> bool:
        """Whether a resume has raised `max_tokens` for a reply that stopped the run on it."""
        return (
            turn.reply.stop_reason == "max_tokens"
            and turn.request.max_tokens < segment.agent.max_tokens
            and "max_tokens" not in self._scope.limits["allowed_stop_reasons"].value
            and self._mode.live_models
        )

    async def _obtain(
        self, at: str, segment: Segment, wrap_up: str | None, cut: Turn | None
    ) -> Turn:
        session, scope, tries = self._session, self._scope, 0
        if not self._mode.live_models:
            raise session.source.lacks(scope, at, "model call", segment.agent.nodes[""].key)
        scope.check()
        session.check_approved(at)
        scripted = RateLimiter() if self._mode.script else None
        while True:
            model, tries = segment.model, tries + 1
            attempt = ModelTry(at, segment, model, partial(self._count, segment, model))
            limiter = scripted or session.connections.limiter(
                session.environment.provider(model), model
            )
            if limiter.held_for > fallback.MAX_WAIT_SECONDS and _next_model(segment):
                self._fall_back(at, segment, "it has asked for a wait")
                tries = 0
                continue
            admission = await self._planner.admit(attempt, wrap_up, cut)
            wrap_up = admission.wrap_up
            outcome = await self._try(attempt, admission, limiter, tries)
            if isinstance(outcome, Turn):
                return outcome
            if segment.model is not model:
                tries = 0
            elif outcome.retry_in is None:
                message = outcome.error if tries == 1 else f"{outcome.error} ({tries} tries)"
                if model is not segment.agent.model:
                    message = f"after a fallback to {model.name}, {message}"
                raise failure(message, scope.at, model.place, at, external=True)
            else:
                with self._held_by(limiter) if outcome.status == 429 else nullcontext():
                    await scope.sleep(outcome.retry_in)
            scope.check()

    def _fall_back(self, at: str, segment: Segment, why: str) -> None:
        before, segment.model = segment.model, _next_model(segment) or segment.model
        self._session.record(FellBack(at=at, model=before.name, to=segment.model.name, why=why))

    def _record_failure(
        self,
        attempt: ModelTry,
        failed: ModelFailed,
        error: ProviderError,
        limiter: RateLimiter,
        tries: int,
    ) -> None:
        """With what follows from it: another try, the next model, or neither."""
        has_next = _next_model(attempt.segment) is not None
        delay = limiter.delay(error, tries, fallback.max_retries(attempt.model, has_next))
        if has_next and (error.retry_after or 0) > fallback.MAX_WAIT_SECONDS:
            delay = None
        failed.status, failed.retry_in = error.status, delay
        self._session.record(failed)
        if has_next and delay is None and fallback.may_fall_back(error):
            self._fall_back(attempt.at, attempt.segment, failed.error)

    def _held_by(self, limiter: RateLimiter) -> AbstractContextManager[None]:
        """In a batch, the other rows make the rate limit, so it costs this one no time."""
        return self._scope.queued() if isinstance(limiter, PatientRateLimiter) else nullcontext()

    async def _count(self, segment: Segment, model: Model) -> int | None:
        session, key = self._session, (model.name, segment.digest, segment.shortened)
        if key not in self._counts and not self._mode.script:
            request = segment.request(model, segment.agent.max_tokens, forbid_tools=False)
            provider = session.environment.provider(model)
            self._counts[key] = await provider.count(session.connections.transport, request)
        return self._counts.get(key)

    async def _try(
        self, attempt: ModelTry, admission: Admission, limiter: RateLimiter, tries: int
    ) -> Turn | ModelFailed:
        record, spent = self._session.record, Spend()
        error: ProviderError | None = None
        try:
            with self._held_by(limiter):
                await limiter.admit()
            try:
                self._scope.check()
                asked = self._record(self._requested(attempt, admission), *attempt[1:3])
                show = partial(self._session.journal.text, attempt.at)
                stream = StreamState(lambda piece: None) if asked.withheld else StreamState(show)
                began = time.monotonic()
                try:
                    reply = await self._send(attempt, asked, stream)
                except ProviderError as caught:
                    error, failed = caught, self._failed(attempt, str(caught), stream)
                    spent = charge_for(asked, failed)
                    self._record_failure(attempt, failed, error, limiter, tries)
                    # With a reply that was cut short, this address can hold no summary.
                    is_free = self._session.state[attempt.at].turn is None
                    if error.window is not None and attempt.segment.can_shrink and is_free:
                        raise ContextRefused(failed.error, error.window) from None
                    return failed
                except asyncio.CancelledError:
                    failed = self._failed(attempt, "it was interrupted", stream)
                    spent = charge_for(asked, record(failed))
                    raise
            finally:
                limiter.done(error)
            answered = _answered(attempt, reply, time.monotonic() - began)
            spent = charge_for(asked, answered)
            self._planner.hold(attempt, total_tokens(answered.usage) or asked.reserved_tokens)
            return Turn(asked, record(answered))
        finally:
            self._planner.account.settle(admission.grant, spent)

    def _requested(self, attempt: ModelTry, admission: Admission) -> ModelRequested:
        (grant, worst_case, wrap_up), first = admission, attempt.segment.agent.model
        return ModelRequested(
            at=attempt.at,
            model=attempt.model.name,
            provider=self._vendor(attempt.model),
            fell_from=None if attempt.model is first else first.name,
            segment=attempt.segment.number,
            parts={},
            digest=attempt.segment.digest,
            max_tokens=grant.max_tokens,
            reserved_tokens=int(worst_case.tokens),
            reserved_usd=round(worst_case.dollars, 12),
            lowered_by=grant.lowered_by.key if grant.lowered_by else None,
            wrap_up=wrap_up,
            wrapped_under=self._scope.budget_limits if wrap_up in BUDGETS else None,
            shortened=attempt.segment.shortened,
            context_limit=attempt.segment.limit,
            summary_of=attempt.segment.summary_of,
            forbids_tools=attempt.segment.forbids_tools,
        )

    def _vendor(self, model: Model) -> str | None:
        if model.provider is None or self._mode.script:
            return None
        return well_known_name(
            model.route.provider, self._session.environment.provider(model).endpoint
        )

    async def _send(self, attempt: ModelTry, asked: ModelRequested, stream: StreamState) -> Reply:
        session = self._session
        # Else a power cut could lose the reservation. A default is not worth a sync a call.
        if not all(budget.is_default for budget in self._scope.budgets):
            await session.journal.sync()
        request = attempt.segment.request(attempt.model, asked.max_tokens, bool(asked.wrap_up))
        if self._mode.script:
            return await self._mode.script(asked.at, request)
        provider = session.environment.provider(attempt.model)
        return await provider.send(session.connections.transport, request, stream)

    def _failed(self, attempt: ModelTry, error: str, stream: StreamState) -> ModelFailed:
        error = self._session.environment.scrub.text(error)
        failed = ModelFailed(at=attempt.at, error=error, billed=stream.billable)
        if stream.usage:
            failed.usage, failed.cost_usd = (
                counters(stream.usage),
                cost_of(stream.usage, attempt.price),
            )
        return failed


def _next_model(segment: Segment) -> Model | None:
    models = segment.agent.models
    return next(iter(models[models.index(segment.model) + 1 :]), None)


def _is_as_resumed(source: RunState, under: Json) -> bool:
    """Whether a resume changed the source's `context`, and may have changed it to this."""
    events = [full for entry in source.entries.values() for full in entry.full.values()]
    since = [full.under for full in events if full.seq > source.resumed_seq]
    return source.was_changed and (under in since or not since)


def _answered(attempt: ModelTry, reply: Reply, seconds: float) -> ModelReply:
    usage, price, billed = counters(reply.usage), attempt.price, reported_cost(reply.usage)
    known = reply.usage if total_tokens(usage) else {}
    surcharge = billed - price.cost(known) if billed and price else 0.0
    return ModelReply(
        at=attempt.at,
        content=reply.content,
        stop_reason=reply.stop_reason,
        usage=usage if known or billed == 0 else {},
        cost_usd=cost_of(known, price) if billed is None else round(billed, 12),
        details=reply.details,
        citations=reply.citations,
        surcharge_usd=round(max(surcharge, 0.0), 9),
        format=FORMAT,
        seconds=round(seconds, 3),
    )
