"""Budgets, and the reservations that keep every call within all of those around it.

Everything here runs on one event loop, so a check and the reservation after it are one step.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from flowengine.compiler.plan import Limit


class Spend(NamedTuple):
    tokens: float = 0
    dollars: float = 0.0

    def plus(self, other: "Spend", times: float = 1) -> "Spend":
        return Spend(self.tokens + other.tokens * times, self.dollars + other.dollars * times)


class Need(NamedTuple):
    """A call needs `fixed`, and `each` for every token of its `max_tokens`."""

    fixed: Spend
    each: Spend
    most: int
    least: int  # fewer output tokens would be of no use


class Budget:
    runs: Collection[str] = ()  # of a budget around several runs: those that it was charged with

    def __init__(self, key: str, limit: Limit, owner: str, spent: Spend, title: str = "") -> None:
        self.key, self.limit, self.owner = key, limit, owner
        self.title = title or (f"`{key}` of `{owner}`" if owner else f"`{key}`")
        self.spent = self.share(spent)
        self.reserved = 0.0  # by calls in flight
        self.held = 0.0  # for wrap-ups; it is not in flight, so nobody waits for it
        self.in_flight = self.holders = 0
        self.holders_at_work = 0  # those that have been granted a call
        self.queue = asyncio.Lock()
        self.changed = asyncio.Event()

    def share(self, spend: Spend) -> float:
        return spend.tokens if self.key == "token_budget" else spend.dollars

    def confirm(self) -> bool:
        """Whether what is now reserved stands. False if another process took the room first."""
        return True


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def batch_budget(key: str, most: float, spent: Spend) -> Budget:
    return Budget(key, Limit(most, None, ""), "", spent, f"the batch's `{flag_of(key)}`")


class Grant(NamedTuple):
    max_tokens: int
    reserved: Spend
    lowered_by: Budget | None


class Account:
    """One agent's dealings with the budgets around it."""

    def __init__(self, budgets: Sequence[Budget], holds: bool = False) -> None:
        self.budgets, self._holds = budgets, holds
        self._held, self.is_at_work = Spend(), False
        for budget in budgets:
            budget.holders += holds

    def close(self) -> None:
        self.hold(Spend())
        for budget in self.budgets:
            budget.holders -= self._holds
            budget.holders_at_work -= self.is_at_work

    def hold(self, spend: Spend) -> None:
        """Keep this much from other agents, in place of what was kept before."""
        for budget in self.budgets:
            budget.held += budget.share(spend) - budget.share(self._held)
            budget.changed.set()
        self._held = spend

    def _affordable(self, budget: Budget, need: Need, spare_holds: bool = True) -> float:
        """The largest `max_tokens` that fits."""
        held = budget.held - budget.share(self._held) if spare_holds else 0
        room = budget.limit.value - budget.spent - budget.reserved - held - budget.share(need.fixed)
        each = budget.share(need.each)
        return math.floor(room / each) if each else math.copysign(math.inf, room)

    def fits(self, need: Need) -> bool:
        return all(self._affordable(budget, need) >= need.most for budget in self.budgets)

    async def reserve(
        self, need: Need, check: Callable[[], None], spare_holds: bool = True
    ) -> Grant | Budget:
        """A grant, or the budget that has no room. `check` raises if the caller must give up.

        It waits only for calls in flight, which wait for nothing here, so it cannot deadlock.
        """

        def must_wait(budget: Budget) -> bool:
            return budget.in_flight > 0 and self._affordable(budget, need, spare_holds) < need.most

        while True:
            while tight := next(filter(must_wait, self.budgets), None):
                async with tight.queue:
                    while must_wait(tight):
                        check()
                        tight.changed.clear()
                        await tight.changed.wait()
            check()
            grant = self._grant(need, spare_holds)
            if isinstance(grant, Budget) or all(budget.confirm() for budget in self.budgets):
                return grant
            self.settle(grant, Spend())
            await asyncio.sleep(0)

    def _grant(self, need: Need, spare_holds: bool) -> Grant | Budget:
        max_tokens, lowered_by = need.most, None
        for budget in self.budgets:
            if (affordable := self._affordable(budget, need, spare_holds)) < need.least:
                return budget
            if affordable < max_tokens:
                max_tokens, lowered_by = int(affordable), budget
        grant = Grant(max_tokens, need.fixed.plus(need.each, max_tokens), lowered_by)
        for budget in self.budgets:
            budget.reserved += budget.share(grant.reserved)
            budget.in_flight += 1
            budget.holders_at_work += self._holds and not self.is_at_work
        self.is_at_work = self._holds
        return grant

    def settle(self, grant: Grant, spent: Spend) -> None:
        self.charge(spent)
        for budget in self.budgets:
            budget.in_flight -= 1
            # Exactly zero when idle, so that rounding cannot add up.
            budget.reserved = budget.in_flight and budget.reserved - budget.share(grant.reserved)
            budget.changed.set()

    def charge(self, spent: Spend) -> None:
        for budget in self.budgets:
            budget.spent += budget.share(spent)
