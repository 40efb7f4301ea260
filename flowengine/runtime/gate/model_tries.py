"""The tries at a model call that no trace holds: each is reserved, recorded and sent."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from flowengine.compiler.plan import BUDGETS, Model
from flowengine.providers.base import ProviderError, Reply, Request, StreamState
from flowengine.providers.dispatch import Dispatcher, ModelCall
from flowengine.providers.prefixes import Lead, Prefix
from flowengine.providers.prices import cost_of
from flowengine.providers.retries import MAX_RETRIES, PatientRateLimiter, RateLimiter
from flowengine.providers.usage import counters
from flowengine.providers.vendors import well_known_name
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.budget.planner import Admission, BudgetPlanner, ModelTry
from flowengine.runtime.conversation import Segment, model_of
from flowengine.runtime.gate import fallback
from flowengine.runtime.gate.prompt_cache import PromptCache
from flowengine.runtime.gate.session import Session, changed_request
from flowengine.runtime.gate.tickets import Tickets, reply_event, settle, waits_for_provider
from flowengine.runtime.halts import failure
from flowengine.trace.events import (
    FellBack,
    ModelFailed,
    ModelRequested,
)
from flowengine.trace.state import Spend, Turn
from flowengine.trace.tally import total_tokens


class ContextRefused(Exception):
    """The server says that the request is too long for its model."""

    def __init__(self, message: str, window: int) -> None:
        super().__init__(message)
        self.window = window  # 0 if it names none


class ModelTries:
    """For one conversation."""

    def __init__(
        self, session: Session, scope: LimitScope, planner: BudgetPlanner, tickets: Tickets
    ) -> None:
        self._session, self._scope, self._mode = session, scope, session.mode
        self._planner = planner
        self._tickets, dispatcher = tickets, session.environment.dispatcher
        self._dispatcher = dispatcher if dispatcher and dispatcher.takes_calls else None
        self._cache = PromptCache(
            session.plan, bool(self._dispatcher and self._dispatcher.is_batch)
        )
        self._counts: dict[tuple[str, str, bool], int | None] = {}

    def record(self, request: ModelRequested, segment: Segment, model: Model) -> ModelRequested:
        request.parts, parts = segment.part_keys(model), segment.parts(model)
        for name, key in request.parts.items():
            self._session.store_part(key, parts[name])
        request.agent, request.carries_on = segment.agent.name, segment.carries_on
        request.withheld = self._scope.is_withheld
        earlier = self._session.state[request.at].asked
        request.added = None if earlier and earlier.digest == request.digest else segment.added
        return self._session.record(request)

    async def obtain(
        self,
        at: str,
        segment: Segment,
        wrap_up: str | None,
        cut: Turn | None,
        reuse: Callable[[str], Turn | None],
    ) -> Turn:
        """`reuse` gives the recorded wrap-up for a budget, once that budget calls for one."""
        session, scope = self._session, self._scope
        if not self._mode.live_models:
            raise session.source.lacks(scope, at, "model call", segment.agent.nodes[""].key)
        scope.check()
        session.check_approved(at)
        if submitted := session.state.submitted.get(at):
            self._take_up(submitted, segment)
        elif self._dispatcher and (name := session.state[at].fell_to):  # Its try had to wait.
            segment.model = next((m for m in segment.agent.models if m.name == name), segment.model)
        tries = session.state[at].refusals if submitted or self._dispatcher else 0
        if session.environment.dispatcher or session.state.submitted:
            self._planner.account.when_full = partial(self._tickets.wait_for_room, at)
        while True:
            model, tries = segment.model, tries + 1
            dispatcher = session.environment.dispatcher if submitted else self._dispatcher
            attempt = self._attempt(at, segment, model, dispatcher)
            if self._mode.script or attempt.is_batched:
                limiter = RateLimiter()
            else:
                limiter = session.connections.limiter(session.environment.provider(model), model)
            if submitted:
                wrap_up = submitted.wrap_up
                outcome, submitted = await self._collect(attempt, submitted, limiter, tries), None
            elif limiter.held_for > fallback.MAX_WAIT_SECONDS and _next_model(segment):
                self._fall_back(at, segment, "it has asked for a wait")
                tries = 0
                continue
            else:
                admission = await self._planner.admit(attempt, wrap_up, cut)
                budget = None if wrap_up or cut else admission.wrap_up
                if budget and (reused := reuse(budget)):
                    self._planner.account.settle(admission.grant, Spend())
                    return reused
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

    def hold_after(self, turn: Turn, segment: Segment) -> None:
        """Keep room for a wrap-up after a recorded turn, as after one that is made now."""
        model = model_of(turn.request, segment.agent)
        attempt = self._attempt(turn.request.at, segment, model, self._dispatcher)
        self._planner.account.take_up_work()
        self._planner.hold(attempt, total_tokens(turn.reply.usage) or turn.request.reserved_tokens)

    def _attempt(
        self, at: str, segment: Segment, model: Model, dispatcher: Dispatcher | None
    ) -> ModelTry:
        is_batched = bool(dispatcher and dispatcher.is_batch)
        return ModelTry(at, segment, model, partial(self.count, segment, model), is_batched)

    def _take_up(self, submitted: ModelRequested, segment: Segment) -> None:
        """Make the segment what it was when an earlier process submitted it."""
        if submitted.digest != segment.digest:
            raise changed_request(self._scope, submitted.at, segment.agent.nodes[""].key)
        segment.model = model_of(submitted, segment.agent)
        if submitted.shortened:
            segment.shorten(submitted.wrap_up)

    def _fall_back(self, at: str, segment: Segment, why: str) -> None:
        before, segment.model = segment.model, _next_model(segment) or segment.model
        self._session.record(FellBack(at=at, model=before.name, to=segment.model.name, why=why))

    def _held_by(self, limiter: RateLimiter) -> AbstractContextManager[None]:
        """In a batch, the other rows make the rate limit, so it costs this one no time."""
        return self._scope.queued() if isinstance(limiter, PatientRateLimiter) else nullcontext()

    async def count(self, segment: Segment, model: Model) -> int | None:
        session, key = self._session, (model.name, segment.digest, segment.shortened)
        if key not in self._counts and not self._mode.script:
            request, _ = self._request(segment, model, segment.agent.max_tokens, None)
            provider = session.environment.provider(model)
            self._counts[key] = await provider.count(session.connections.transport, request)
        return self._counts.get(key)

    async def _try(
        self, attempt: ModelTry, admission: Admission, limiter: RateLimiter, tries: int
    ) -> Turn | ModelFailed:
        """A new call."""
        asked, spent = self._requested(attempt, admission), Spend()
        stream, lead = self._stream(asked), None
        try:
            request, prefixes = self._request(
                attempt.segment, attempt.model, asked.max_tokens, asked.wrap_up
            )
            if prefixes and not self._dispatcher:
                lead = Lead(prefixes)
                stream.on_begin = lead.reply_began
                with self._scope.queued():
                    await lead.take()
            with self._held_by(limiter):
                await limiter.admit()
            self._scope.check()
            try:
                if self._dispatcher:
                    asked.ticket = await self._dispatcher.ticket(self._call(attempt, request))
                    asked.quota_pools = [q.pool_id for q in self._scope.quotas if q.pool_id]
            except ProviderError as error:
                self.record(asked, attempt.segment, attempt.model)
                return self._on_error(attempt, error, stream, limiter, tries)
            self.record(asked, attempt.segment, attempt.model)
            try:
                return await self._exchange(attempt, asked, request, stream, limiter, tries)
            finally:
                spent = self._session.state[asked.at].charge
        finally:
            self._planner.account.settle(admission.grant, spent)
            if lead:
                lead.end()

    async def _collect(
        self, attempt: ModelTry, asked: ModelRequested, limiter: RateLimiter, tries: int
    ) -> Turn | ModelFailed:
        """A call that an earlier process has reserved and submitted."""
        request = attempt.segment.request(attempt.model, asked.max_tokens, bool(asked.wrap_up))
        try:
            return await self._exchange(
                attempt, asked, request, self._stream(asked), limiter, tries
            )
        finally:
            settle(self._scope, asked, self._session.state[asked.at].charge)

    async def _exchange(
        self,
        attempt: ModelTry,
        asked: ModelRequested,
        request: Request,
        stream: StreamState,
        limiter: RateLimiter,
        tries: int,
    ) -> Turn | ModelFailed:
        began = time.monotonic()
        try:
            reply = await self._send(attempt, asked, request, stream)
        except ProviderError as error:
            return self._on_error(attempt, error, stream, limiter, tries)
        except asyncio.CancelledError:
            if not asked.ticket:  # Else the provider still has it.
                self._session.record(self._failed(attempt, "it was interrupted", stream))
            raise
        limiter.done(None)
        if reply is None:
            raise waits_for_provider(asked.at, asked)
        answered = reply_event(asked.at, reply, attempt.price, time.monotonic() - began)
        self._planner.hold(attempt, total_tokens(answered.usage) or asked.reserved_tokens)
        return Turn(asked, self._session.record(answered))

    def _on_error(
        self,
        attempt: ModelTry,
        error: ProviderError,
        stream: StreamState,
        limiter: RateLimiter,
        tries: int,
    ) -> ModelFailed:
        """Record it, with what follows from it: another try, the next model, or neither."""
        failed, has_next = self._failed(attempt, str(error), stream), _next_model(attempt.segment)
        delay = limiter.delay(error, tries, fallback.max_retries(attempt.model, bool(has_next)))
        limiter.done(error)
        if delay and attempt.is_batched:
            delay = 0.0
        if has_next and (error.retry_after or 0) > fallback.MAX_WAIT_SECONDS:
            delay = None
        failed.status, failed.retry_in = error.status, delay
        self._session.record(failed)
        if has_next and delay is None and fallback.may_fall_back(error):
            self._fall_back(attempt.at, attempt.segment, failed.error)
        # With a reply that was cut short, this address can hold no summary.
        entry = self._session.state[attempt.at]
        is_free = entry.turn is None and entry.refusals <= MAX_RETRIES
        if error.window is not None and attempt.segment.can_shrink and is_free:
            raise ContextRefused(failed.error, error.window) from None
        return failed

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

    def _stream(self, asked: ModelRequested) -> StreamState:
        if self._scope.is_withheld:
            return StreamState(lambda piece: None)
        return StreamState(partial(self._session.journal.text, asked.at))

    def _request(
        self, segment: Segment, model: Model, max_tokens: int, wrap_up: str | None
    ) -> tuple[Request, list[Prefix]]:
        """With the prefixes that other calls may be writing to the cache."""
        request = segment.request(model, max_tokens, forbid_tools=bool(wrap_up))
        provider = None if self._mode.script else self._session.environment.provider(model)
        if not (provider and provider.takes_cache_markers(request.model, request.params)):
            return request, []
        url = provider.endpoint.base_url
        request.marks, prefixes = self._cache.marks(segment, model, url, request.forbid_tools)
        return request, prefixes

    def _call(self, attempt: ModelTry, request: Request) -> ModelCall:
        provider = self._session.environment.provider(attempt.model)
        return ModelCall(attempt.at, request, provider, self._session.connections.transport)

    async def _send(
        self, attempt: ModelTry, asked: ModelRequested, request: Request, stream: StreamState
    ) -> Reply | None:
        """None while the provider has no reply yet."""
        session, dispatcher = self._session, self._session.environment.dispatcher
        # Else a power cut could lose the reservation. A default is not worth a sync a call.
        if not all(budget.is_default for budget in self._scope.budgets):
            await session.journal.sync()
        if self._mode.script:
            return None if asked.ticket else await self._mode.script(asked.at, request)
        call = self._call(attempt, request)
        if asked.ticket:
            return await dispatcher.reply(asked.ticket, call, stream) if dispatcher else None
        return await call.provider.send(call.transport, call.request, stream)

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
