"""What to reserve for an agent's next call, and what to do when that does not fit."""

import math
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from flowengine.compiler.plan import Agent, Model
from flowengine.providers.prices import FREE, Price, listed_price
from flowengine.providers.routes import Route
from flowengine.runtime.budget.ledger import Account, Budget, Grant, Need
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.conversation import Segment
from flowengine.runtime.halts import QUOTA, Halt, limit_reached
from flowengine.text import dollars, utc_time
from flowengine.trace.state import Spend, Turn
from flowengine.values import encode

_MIN_REPLY = 16
_COUNT_FACTOR, _COUNT_MARGIN = 1.02, 16  # A count is an estimate.
# Under `wrap_up`: the minimum for a turn with tools, and room for the notes that stand in for the
# results which the budget cannot carry.
_MIN_WORKING_REPLY, _KEPT_FOR_RESULTS = 128, 128
_BRIEFING_MARGIN = 400
_MIN_ANSWER, _MAX_ANSWER = 256, 1024


class ModelTry(NamedTuple):
    """One try at a turn. The model, and so the price, is its own."""

    at: str
    segment: Segment
    model: Model
    count_tokens: Callable[[], Awaitable[int | None]]  # asks the server for the input tokens
    is_batched: bool = False

    @property
    def price(self) -> Price | None:
        price, params = self.model.price, self.segment.agent.params_for(self.model)
        price = price.under(params) if price and params else price
        return price.in_a_batch() if price and self.is_batched else price

    def _attempt_prices(self) -> list[Price]:
        """The server may try each of `params.fallbacks` in turn, and bill every attempt."""
        own, fallbacks = self.price or FREE, self.segment.agent.params.get("fallbacks")
        if not isinstance(fallbacks, list):
            return [own, own] if fallbacks else [own]
        routes = (Route("anthropic", str(f.get("model"))) for f in fallbacks if isinstance(f, dict))
        return [own, *(listed_price(route, "anthropic") or own for route in routes)]

    def rates(self, tokens: float) -> tuple[Spend, Spend]:
        """The most that one input token and one output token take."""
        per_input, per_output = zip(
            *(price.ceiling(tokens) for price in self._attempt_prices()), strict=True
        )
        return Spend(len(per_input), sum(per_input)), Spend(len(per_output), sum(per_output))

    @property
    def fees(self) -> Spend:
        """What a call takes besides its tokens."""
        return Spend(0, (self.price or FREE).request + self.segment.surcharge)

    def added_by_provider(self) -> Spend:
        """Each use of a provider's tool is one more model call, which may fill the window."""
        agent, price = self.segment.agent, self.price or FREE
        if not (uses := agent.provider_uses):
            return Spend()
        if uses == math.inf or not price.context_window:
            return Spend(math.inf, 0 if price.is_free else math.inf)
        per_input, per_output = self.rates(price.context_window)
        one = Spend(0, price.web_search).plus(per_input, price.context_window)
        return Spend().plus(one.plus(per_output, agent.max_tokens), uses)


class Admission(NamedTuple):
    grant: Grant
    worst_case: Spend  # that the call itself can take
    wrap_up: str | None


class BudgetPlanner:
    """One for each conversation."""

    def __init__(self, scope: LimitScope) -> None:
        self._scope = scope
        self.account = Account([*scope.budgets, *scope.quotas], holds=scope.wraps_up)

    async def admit(self, attempt: ModelTry, wrap_up: str | None, cut: Turn | None) -> Admission:
        """Reserve a call. One that was `cut` is made again only with more room."""
        segment, wraps = attempt.segment, self._scope.wraps_up
        thinking = segment.agent.params.get("thinking")
        spent_on_thinking = (isinstance(thinking, dict) and thinking.get("budget_tokens")) or 0
        beyond_cut = cut.request.max_tokens + 1 if cut else 0

        def minimum(tokens: int, floor: int) -> int:
            return min(segment.agent.max_tokens, max(tokens + spent_on_thinking, floor))

        if not wrap_up:
            usual = max(_MIN_WORKING_REPLY, segment.longest_reply) if wraps else _MIN_REPLY
            shortest = minimum(usual, beyond_cut)
            need, found = await self._reserve(attempt, shortest, keep=wraps)
            while isinstance(found, Budget) and found.holders_at_work and self._can_wait():
                found.changed.clear()
                with self._scope.queued():
                    await found.changed.wait()
                need, found = await self._reserve(attempt, shortest, keep=wraps, is_first=False)
            if isinstance(found, Grant):
                return _admission(found, need, None)
            halt = _exhausted(found, attempt, need)
            if not self._scope.wraps_up_for(halt) or segment.summary_of:
                raise halt
            wrap_up = found.key
        floor = beyond_cut if cut and cut.request.wrap_up else 0
        answer, shortest = minimum(self._answer_tokens(attempt), floor), minimum(_MIN_REPLY, floor)
        options = [(False, answer, True), (True, shortest, True)]
        if not self._caller_wraps_up:  # Between equals, holds are a courtesy that must stop nobody.
            options.append((True, shortest, False))
        for shorten, lowest, spare_holds in options:
            if shorten:
                segment.shorten(wrap_up)
            need, found = await self._reserve(attempt, lowest, spare_holds=spare_holds)
            if isinstance(found, Grant):
                return _admission(found, need, wrap_up)
            halt = _exhausted(found, attempt, need)
            if self._scope.is_evaluated and halt.is_from_outside:
                break
        raise halt

    async def _reserve(
        self,
        attempt: ModelTry,
        min_tokens: int,
        *,
        keep: bool = False,
        is_first: bool = True,
        spare_holds: bool = True,
    ) -> tuple[Need, Grant | Budget]:
        """`keep`: there must be room for a wrap-up after this call."""
        while True:
            await self.account.refresh()
            need = await self._need(attempt, min_tokens, keep)
            if keep and is_first:  # A hold wakes those that wait, who must not wake each other.
                self.hold(attempt, need.fixed.tokens)
            with self._scope.queued():
                if found := await self.account.reserve(need, self._scope.check, spare_holds):
                    return need, found

    def _can_wait(self) -> bool:
        """An agent that has done nothing yet lets those at work finish, and free what they hold.

        A sub-agent must not, since its caller is one of them.
        """
        return not (self.account.is_at_work or self._caller_wraps_up)

    @property
    def _caller_wraps_up(self) -> bool:
        return any(scope.wraps_up for scope in self._scope.outward()[1:])

    def _answer_tokens(self, attempt: ModelTry) -> int:
        """A tenth of the budget, which the agents that hold from it share."""
        limit: float = min(_MAX_ANSWER, attempt.segment.agent.max_tokens)
        for budget in self.account.budgets:
            if each := budget.amount(attempt.rates(0)[1]):
                tenth = budget.limit.value / 10 / each
                limit = min(limit, tenth, max(_MIN_ANSWER, tenth / max(1, budget.holders)))
        return int(limit)

    def _wrap_up_reserve(self, attempt: ModelTry, context: float) -> Spend:
        tokens = context * _COUNT_FACTOR + _KEPT_FOR_RESULTS
        agent, answer = attempt.segment.agent, self._answer_tokens(attempt)

        def call(model: Model, tokens: float, output: int) -> Spend:
            made = attempt._replace(model=model)
            per_input, per_output = made.rates(tokens + agent.max_tokens)
            return made.fees.plus(per_input, tokens).plus(per_output, output)

        def by(member: Agent) -> Spend:
            """The last answer may fall to any agent and model of the conversation."""
            more = 0 if member is agent else _briefing_tokens(member)
            spend = _dearest(call(model, tokens + more, answer) for model in member.models)
            for judge in member.output_judges:
                asked, verdict = (
                    answer + _briefing_tokens(judge),
                    min(judge.max_tokens, _MIN_ANSWER),
                )
                spend = spend.plus(_dearest(call(model, asked, verdict) for model in judge.models))
            return spend

        return _dearest(map(by, agent.team))

    def hold(self, attempt: ModelTry, context: float) -> None:
        if self._scope.wraps_up and self.account.budgets:
            self.account.hold(self._wrap_up_reserve(attempt, context))

    async def _need(self, attempt: ModelTry, min_tokens: int, keep: bool) -> Need:
        def need(tokens: int) -> Need:
            per_input, per_output = attempt.rates(tokens)
            spare = self._wrap_up_reserve(attempt, tokens + min_tokens) if keep else Spend()
            fixed, extra = attempt.fees.plus(per_input, tokens), attempt.added_by_provider()
            max_tokens = attempt.segment.agent.max_tokens
            return Need(fixed, per_output, max_tokens, min_tokens, spare, extra)

        tokens, is_certain = attempt.segment.input_bound(attempt.model)
        by_bound = need(tokens)
        if not self.account.budgets or (is_certain and self.account.fits(by_bound)):
            return by_bound
        if not (count := await attempt.count_tokens()):
            return by_bound
        counted = int(count * _COUNT_FACTOR) + _COUNT_MARGIN
        return need(max(count, min(tokens, counted)) if is_certain else counted)


def _dearest(spends: Iterable[Spend]) -> Spend:
    return Spend(*map(max, zip(*spends, strict=True)))


def _briefing_tokens(agent: Agent) -> int:
    """About what its system prompt, schema and tools add to a request."""
    tools = [found.input_schema for use in agent.tools for found in use.tool.definitions or ()]
    written = encode([agent.system and agent.system.source, agent.output, tools])
    return len(written) // 3 + _BRIEFING_MARGIN


def _admission(grant: Grant, need: Need, wrap_up: str | None) -> Admission:
    return Admission(grant, grant.extra.plus(need.fixed).plus(need.each, grant.max_tokens), wrap_up)


def _exhausted(budget: Budget, attempt: ModelTry, need: Need) -> Halt:
    at, limit = attempt.at, budget.limit.value
    enough = budget.spent + budget.amount(need.fixed.plus(need.spare).plus(need.each, _MAX_ANSWER))
    if budget.unit == "token_budget":
        spent, enough = f"{budget.spent:,.0f} of {limit:,.0f} tokens", math.ceil(enough / 100) * 100
    else:
        spent = f"{dollars(budget.spent)} of {dollars(limit)}"
        enough = math.ceil(enough * 1e3) / 1e3
    message = f"{budget.title} has no room for a whole reply at `{at}`, with {spent} spent"
    if not limit:
        message = f"`{at}` is paid from {budget.title}, which only `flow batch` can spend"
    halt = limit_reached(budget.key, budget.limit, message, at, budget.owner, enough)
    if budget.key == QUOTA and budget.ends and halt.cause:
        if budget.amount(need.fixed.plus(need.each, need.min_tokens)) > limit:
            halt.message = f"{message}. The call needs more than the whole quota"
        else:  # Time makes room, so no --set is advised.
            halt.message = f"{message}. It has room again at {utc_time(budget.ends)}"
            halt.cause.setting = None
    return halt
