"""A run's calls that a provider holds, apart from the conversations that made them."""

from collections.abc import Sequence

from flowengine.providers.base import Reply
from flowengine.providers.prices import Price
from flowengine.providers.usage import counters, reported_cost
from flowengine.runtime.budget.ledger import Account, Budget
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.session import Session
from flowengine.runtime.halts import QUOTA, Halt, waiting
from flowengine.trace import events as e
from flowengine.trace.not_failures import WITHDRAWN
from flowengine.trace.state import Spend, charge_for, reservation
from flowengine.trace.tally import total_tokens


def reply_event(at: str, reply: Reply, price: Price | None, seconds: float = 0.0) -> e.ModelReply:
    usage, billed = counters(reply.usage), reported_cost(reply.usage)
    known = reply.usage if total_tokens(usage) else {}
    listed = price.cost(known) if price else 0.0
    surcharge = billed - listed if billed and price else 0.0
    cost = listed if billed is None and price and (known or price.is_free) else billed
    return e.ModelReply(
        at=at,
        content=reply.content,
        stop_reason=reply.stop_reason,
        usage=usage if known or billed == 0 else {},
        cost_usd=None if cost is None else round(cost, 12),
        cache_saved_usd=price.saved_by_cache(known, listed) if price else None,
        details=reply.details,
        citations=reply.citations,
        surcharge_usd=round(max(surcharge, 0.0), 9),
        format=e.FORMAT,
        seconds=round(seconds, 3),
    )


def waits_for_provider(at: str, asked: e.ModelRequested | None = None) -> Halt:
    """With no request, the call waits for what other calls will leave of a budget."""
    return waiting([{"at": at, "kind": e.PROVIDER, "since": asked and asked.time}])


def settle(scope: LimitScope, asked: e.ModelRequested, charge: Spend) -> None:
    """The budgets have counted the whole reservation. A quota's period may have ended since."""
    quotas = [quota for quota in scope.quotas if quota.pool_id in asked.quota_pools]
    Account([*scope.budgets, *quotas]).charge(charge.plus(reservation(asked), -1))


class Tickets:
    def __init__(self, session: Session) -> None:
        self._session, self._dispatcher = session, session.environment.dispatcher

    def record_ready(self, root: LimitScope) -> None:
        """They are paid for, so they are recorded even if the run fails before it needs them."""
        state, dispatcher = self._session.state, self._dispatcher
        models = {model.name: model for model in self._session.plan.models if state.submitted}
        for asked in list(state.submitted.values()):
            model = models.get(asked.model)
            if not (dispatcher and asked.ticket and model):
                continue
            if reply := dispatcher.ready_reply(asked.ticket, model.route.model):
                settings, price = state.parts[asked.parts["settings"]], model.price
                answered = reply_event(
                    asked.at, reply, price and price.under(settings).in_a_batch()
                )
                settle(root, asked, charge_for(asked, self._session.record(answered)))

    def withdraw(self, scope: LimitScope) -> None:
        """The calls inside a scope that has ended without them."""
        submitted = self._session.state.submitted
        for asked in [asked for at, asked in submitted.items() if e.is_within(at, scope.at)]:
            if self._dispatcher and self._dispatcher.withdraw(asked.ticket or ""):
                self._session.record(e.ModelFailed(at=asked.at, error=WITHDRAWN))
                settle(scope, asked, Spend())

    def wait_for_room(self, at: str, full: Sequence[Budget]) -> None:
        """Raises if a call that the provider holds may yet leave room in one of these."""
        dispatcher, submitted = self._dispatcher, self._session.state.submitted
        for budget in full:
            if budget.pool_id is None:
                if any(e.is_within(other, budget.owner) for other in submitted):
                    raise waits_for_provider(at)
            elif dispatcher and dispatcher.has_calls_out():
                dispatcher.is_full |= budget.key != QUOTA
                raise waits_for_provider(at)
