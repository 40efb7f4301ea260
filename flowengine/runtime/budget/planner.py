"""What to reserve for an agent's next call, and what to do when that does not fit."""

import math
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import NamedTuple

from flowengine.providers.prices import FREE, Price
from flowengine.runtime.budget.ledger import Account, Budget, Grant, Need, Spend
from flowengine.runtime.conversation import Conversation
from flowengine.runtime.halts import Halt, limit_reached
from flowengine.runtime.limit_scope import LimitScope
from flowengine.text import dollars
from flowengine.trace.state import Turn

_MIN_REPLY = 16
_COUNT_FACTOR, _COUNT_MARGIN = 1.02, 16  # A count is an estimate.
# Under `wrap_up`: the least for a turn with tools, and room for the notes that stand in for the
# results which the budget cannot carry.
_MIN_WORKING_REPLY, _KEPT_FOR_RESULTS = 128, 128
_MIN_ANSWER, _MAX_ANSWER = 256, 1024


class Admission(NamedTuple):
    grant: Grant
    most: Spend  # that the call itself can take
    wrap_up: str | None


class BudgetPlanner:
    def __init__(
        self,
        scope: LimitScope,
        conversation: Conversation,
        count: Callable[[], Awaitable[int | None]],
    ) -> None:
        self.scope, self.conversation, self.agent = scope, conversation, conversation.agent
        self.wraps = scope.limits["on_limit"].value == "wrap_up" and "tools" in conversation.parts
        self.account = Account(scope.budgets, holds=self.wraps)
        self._count = count

    @cached_property
    def price(self) -> Price | None:
        price = self.agent.model.price
        return price.under(self.agent.params) if price and self.agent.params else price

    async def admit(self, at: str, wrap_up: str | None, cut: Turn | None) -> Admission:
        """Reserve a call. One that was `cut` is made again only with more room."""
        most, reserve = self.agent.max_tokens, self._reserve
        thinking = self.agent.params.get("thinking")
        spent_on_thinking = (isinstance(thinking, dict) and thinking.get("budget_tokens")) or 0
        beyond_cut = cut.request.max_tokens + 1 if cut else 0

        def least(tokens: int, floor: int = beyond_cut) -> int:
            return min(most, max(tokens + spent_on_thinking, floor))

        if not wrap_up:
            usual = max(_MIN_WORKING_REPLY, self.conversation.longest_reply)
            floor = least(usual if self.wraps else _MIN_REPLY)
            tokens, need = await self._need(most, floor, keep=self.wraps)
            self.hold(tokens)
            found = await reserve(need)
            while isinstance(found, Budget) and found.holders_at_work and self._can_wait():
                found.changed.clear()
                with self.scope.queued():
                    await found.changed.wait()
                found = await reserve(need)
            if isinstance(found, Grant):
                return self._admission(found, tokens, None)
            if not self.wraps:
                raise self._exhausted(found, at, need)
            wrap_up = found.key
        floor = beyond_cut if cut and cut.request.wrap_up else 0
        answer = least(self._answer_tokens(), floor)
        shortest = least(_MIN_REPLY, floor)
        # Holds are a courtesy between agents, and must not stop them all.
        attempts = [(False, answer, True), (True, shortest, True), (True, shortest, False)]
        for shorten, lowest, spare_holds in attempts:
            if shorten:
                self.conversation.shorten()
            tokens, need = await self._need(most, lowest, keep=False)
            if isinstance(found := await reserve(need, spare_holds), Grant):
                return self._admission(found, tokens, wrap_up)
        assert isinstance(found, Budget)
        raise self._exhausted(found, at, need)

    async def _reserve(self, need: Need, spare_holds: bool = True) -> Grant | Budget:
        with self.scope.queued():
            return await self.account.reserve(need, self.scope.check, spare_holds)

    def _can_wait(self) -> bool:
        """An agent that has done nothing yet lets those at work finish, and free what they hold.

        A sub-agent must not, since its caller is one of them.
        """
        is_sub_agent = any(
            scope.wraps_up for scope in self.scope.outward() if scope is not self.scope
        )
        return not (self.account.is_at_work or is_sub_agent)

    def _admission(self, grant: Grant, tokens: int, wrap_up: str | None) -> Admission:
        per_input, per_output = self._rates(tokens)
        most = grant.extra.plus(per_input, tokens).plus(per_output, grant.max_tokens)
        return Admission(grant, most, wrap_up)

    def _rates(self, tokens: float) -> tuple[Spend, Spend]:
        """The most that one input token and one output token take."""
        per_input, per_output = (self.price or FREE).ceiling(tokens)
        return Spend(1, per_input), Spend(1, per_output)

    @cached_property
    def _added_by_provider(self) -> Spend:
        """Each use of a provider's tool is one more model call, which may fill the window."""
        uses, price = self.agent.provider_uses, self.price or FREE
        if not uses:
            return Spend()
        if uses == math.inf or not price.context_window:
            return Spend(math.inf, 0 if price.is_free else math.inf)
        per_input, per_output = self._rates(price.context_window)
        one = Spend(0, price.web_search).plus(per_input, price.context_window)
        return Spend().plus(one.plus(per_output, self.agent.max_tokens), uses)

    def _answer_tokens(self) -> int:
        """A tenth of the budget, which the agents that hold from it share."""
        most: float = min(_MAX_ANSWER, self.agent.max_tokens)
        for budget in self.scope.budgets:
            if each := budget.share(self._rates(0)[1]):
                tenth = budget.limit.value / 10 / each
                most = min(most, tenth, max(_MIN_ANSWER, tenth / max(1, budget.holders)))
        return int(most)

    def _wrap_up_reserve(self, context: float) -> Spend:
        tokens = context * _COUNT_FACTOR + _KEPT_FOR_RESULTS
        per_input, per_output = self._rates(tokens + self.agent.max_tokens)
        return Spend().plus(per_input, tokens).plus(per_output, self._answer_tokens())

    def hold(self, context: float) -> None:
        if self.wraps and self.scope.budgets:
            self.account.hold(self._wrap_up_reserve(context))

    async def _need(self, most: int, least: int, keep: bool) -> tuple[int, Need]:
        """The input tokens, and what to reserve. `keep`: also for a wrap-up after this call."""

        def need(tokens: int) -> Need:
            per_input, per_output = self._rates(tokens)
            spare = self._wrap_up_reserve(tokens + least) if keep else Spend()
            fixed = Spend().plus(per_input, tokens)
            return Need(fixed, per_output, most, least, spare, self._added_by_provider)

        tokens = self.conversation.input_bound
        if not self.scope.budgets:
            return tokens, need(tokens)
        is_unsure = self.conversation.holds_document
        if (is_unsure or not self.account.fits(need(tokens))) and (count := await self._count()):
            counted = int(count * _COUNT_FACTOR) + _COUNT_MARGIN
            tokens = counted if is_unsure else max(count, min(tokens, counted))
        return tokens, need(tokens)

    def _exhausted(self, budget: Budget, at: str, need: Need) -> Halt:
        amounts = budget.spent, budget.limit.value
        spent = "{:,.0f} of {:,.0f} tokens".format(*amounts)
        enough = budget.spent + budget.share(
            need.fixed.plus(need.spare).plus(need.each, _MAX_ANSWER)
        )
        enough = (
            math.ceil(enough / 100) * 100
            if budget.key == "token_budget"
            else math.ceil(enough * 1000) / 1000
        )
        if budget.key == "cost_budget":
            spent = " of ".join(map(dollars, amounts))
        message = f"{budget.title} has no room for a whole reply at `{at}`, with {spent} spent"
        if not budget.limit.value:
            message = f"`{at}` is paid from {budget.title}, which only `flow batch` can spend"
        place = self.agent.nodes[""].key
        return limit_reached(budget.key, budget.limit, message, at, budget.owner, place, enough)
