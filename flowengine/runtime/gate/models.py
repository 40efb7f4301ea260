"""One agent's calls to its model: reserved, recorded, sent, and tried again."""

import asyncio
import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from flowengine.compiler.plan import BUDGETS
from flowengine.providers.base import Provider, ProviderError, Reply, StreamState
from flowengine.providers.prices import counters
from flowengine.providers.retries import PatientRateLimiter, RateLimiter
from flowengine.runtime.budget.ledger import Account, Spend
from flowengine.runtime.budget.planner import Admission, BudgetPlanner
from flowengine.runtime.conversation import Conversation
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import failure
from flowengine.runtime.limit_scope import LimitScope
from flowengine.runtime.replay.difference import Difference
from flowengine.trace.events import ModelFailed, ModelReply, ModelRequested
from flowengine.trace.requests import reply_text
from flowengine.trace.state import Turn, charge_for
from flowengine.trace.tally import total_tokens
from flowengine.values import Json


class ModelCalls:
    def __init__(self, gate: Gate, scope: LimitScope, conversation: Conversation) -> None:
        self.gate, self.scope, self.conversation = gate, scope, conversation
        self.agent = conversation.agent
        self.planner = BudgetPlanner(scope, conversation, self._count)
        self._counts: dict[tuple[str, bool], int | None] = {}

    def close(self) -> None:
        self.planner.account.close()

    async def ask(self, at: str, wrap_up: str | None) -> Turn:
        """The reply at this turn's address. `wrap_up` names a limit that forbids tools."""
        was_known = self.gate.own[at].turn is not None
        turn = self.gate.recorded_turn(self.scope, at, self.conversation, wrap_up)
        if turn and not was_known:
            self._charge_recorded(turn)
        while True:
            if turn:
                self.scope.note_text(reply_text(turn.reply.content))
                if not (turn.was_cut or self._has_more_room(turn)):
                    break
            with self.scope.working():
                turn = await self._obtain(at, wrap_up, turn)
        if turn.request.shortened:
            self.conversation.shorten()
        return turn

    def _has_more_room(self, turn: Turn) -> bool:
        """Whether a resume has raised `max_tokens` for a reply that stopped the run on it."""
        return (
            turn.reply.stop_reason == "max_tokens"
            and turn.request.max_tokens < self.agent.max_tokens
            and "max_tokens" not in self.scope.limits["allowed_stop_reasons"].value
            and self.gate.mode.live_models
        )

    def _charge_recorded(self, turn: Turn) -> None:
        """A fork's steps count what they reuse, so that they end as before. Its run does not."""
        source, is_fork = self.gate.mode.source, self.gate.mode.live_models
        budgets = [budget for budget in self.scope.budgets if budget.owner or not turn.reply.reused]
        Account(budgets).charge(charge_for(*turn))
        for budget in budgets if source and source.edited and not is_fork else ():
            if source and budget.spent > budget.limit.value and budget.limit.place:
                message = f"{budget.title} does not cover the recorded calls"
                found = Difference(turn.reply.at, turn.request.seq, budget.limit.place, message)
                raise source.differs(found)

    async def _obtain(self, at: str, wrap_up: str | None, cut: Turn | None) -> Turn:
        gate, failures = self.gate, 0
        gate.allow_model_call(self.scope, at, self.agent.nodes[""].key)
        limiter = (
            RateLimiter() if gate.mode.script else gate.connections.limiter(self._provider.endpoint)
        )
        while True:
            self.scope.check()
            admission = await self.planner.admit(at, wrap_up, cut)
            wrap_up = admission.wrap_up
            failures += 1
            outcome = await self._try(at, admission, limiter, failures)
            if isinstance(outcome, Turn):
                return outcome
            if outcome.retry_in is None:
                tries = f" ({failures} tries)" if failures > 1 else ""
                place = self.agent.model.place
                raise failure(outcome.error + tries, self.scope.at, place, at, external=True)
            with self._held_by(limiter) if outcome.status == 429 else nullcontext():
                await self.scope.sleep(outcome.retry_in)

    def _held_by(self, limiter: RateLimiter) -> AbstractContextManager[None]:
        """In a batch, the other rows make the rate limit, so it costs this one no time."""
        return self.scope.queued() if isinstance(limiter, PatientRateLimiter) else nullcontext()

    @property
    def _provider(self) -> Provider:
        return self.gate.environment.provider(self.agent.model)

    async def _count(self) -> int | None:
        key = self.conversation.digest, self.conversation.shortened
        if key not in self._counts and not self.gate.mode.script:
            request = self.conversation.request(self.agent.max_tokens, forbid_tools=False)
            self._counts[key] = await self._provider.count(self.gate.connections.transport, request)
        return self._counts.get(key)

    async def _try(
        self, at: str, admission: Admission, limiter: RateLimiter, tries: int
    ) -> Turn | ModelFailed:
        grant, spent = admission.grant, Spend()
        error: ProviderError | None = None
        try:
            with self._held_by(limiter):
                await limiter.admit()
            try:
                self.scope.check()
                asked = self._record_request(at, admission)
                stream = StreamState(partial(self.gate.journal.text, at))
                started = time.monotonic()
                try:
                    reply = await self._send(asked, stream)
                except ProviderError as caught:
                    error = caught
                    failed = self._failed(at, str(error), stream)
                    failed.status, failed.retry_in = error.status, limiter.delay(error, tries)
                    spent = charge_for(asked, failed)
                    return self.gate.record(failed)
                except asyncio.CancelledError:
                    failed = self._failed(at, "it was interrupted", stream)
                    spent = charge_for(asked, self.gate.record(failed))
                    raise
            finally:
                limiter.done(error)
            answered = self._answered(at, reply, time.monotonic() - started)
            spent = charge_for(asked, answered)
            self.planner.hold(total_tokens(answered.usage) or asked.reserved_tokens)
            return Turn(asked, self.gate.record(answered))
        finally:
            self.planner.account.settle(grant, spent)

    def _record_request(self, at: str, admission: Admission) -> ModelRequested:
        grant, most, conversation = admission.grant, admission.most, self.conversation
        asked = ModelRequested(
            at=at,
            model=self.agent.model.name,
            parts=conversation.part_keys,
            digest=conversation.digest,
            max_tokens=grant.max_tokens,
            reserved_tokens=int(most.tokens),
            reserved_usd=round(most.dollars, 12),
            lowered_by=grant.lowered_by.key if grant.lowered_by else None,
            wrap_up=admission.wrap_up,
            wrapped_under=self.scope.budget_limits if admission.wrap_up in BUDGETS else None,
            shortened=conversation.shortened,
        )
        self.gate.record_request(asked, conversation)
        return asked

    async def _send(self, asked: ModelRequested, stream: StreamState) -> Reply:
        # Else a power cut could lose the reservation. A default is not worth a sync a call.
        if not all(budget.is_default for budget in self.scope.budgets):
            await self.gate.journal.sync()
        request = self.conversation.request(asked.max_tokens, asked.wrap_up is not None)
        if script := self.gate.mode.script:
            return await script(asked.at, request)
        return await self._provider.send(self.gate.connections.transport, request, stream)

    def _cost(self, usage: Json) -> float | None:
        price = self.planner.price
        return round(price.cost(usage), 12) if price and (usage or price.is_free) else None

    def _answered(self, at: str, reply: Reply, seconds: float) -> ModelReply:
        usage = counters(reply.usage)
        known = reply.usage if total_tokens(usage) else {}
        return ModelReply(
            at=at,
            content=reply.content,
            stop_reason=reply.stop_reason,
            usage=usage if known else {},
            cost_usd=self._cost(known),
            details=reply.details,
            seconds=round(seconds, 3),
        )

    def _failed(self, at: str, error: str, stream: StreamState) -> ModelFailed:
        failed = ModelFailed(
            at=at, error=self.gate.environment.scrub.text(error), billed=stream.billable
        )
        if stream.usage:
            failed.usage, failed.cost_usd = counters(stream.usage), self._cost(stream.usage)
        return failed
