"""Budgets, and the reservations that keep every call within all of those around it.

Everything here runs on one event loop, so a check and the reservation after it are one step.
"""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from flowengine.compiler.plan import Limit
from flowengine.trace.state import Spend


class Need(NamedTuple):
    """A call needs `fixed`, and `each` for every token of its `max_tokens`."""

    fixed: Spend
    each: Spend
    max_tokens: int
    min_tokens: int  # fewer output tokens would be of no use
    spare: Spend = Spend()  # must be free as well, for a wrap-up, and is not reserved
    #: What the provider may add, as by its own tools. A call that has no room for it runs alone.
    extra: Spend = Spend()


class Budget:
    runs: Mapping[str, Spend] = {}  # of a budget around several runs: what each had spent

    def __init__(self, key: str, limit: Limit, owner: str, spent: Spend, title: str = "") -> None:
        self.key, self.limit, self.owner = key, limit, owner
        self.is_default = bool(owner) and limit.place is None
        self.title = title or (f"`{key}` of `{owner}`" if owner else f"`{key}`")
        if self.is_default:
            self.title = f"the default {self.title}"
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


def batch_budget(key: str, limit: float, spent: Spend) -> Budget:
    return Budget(key, Limit(limit, None, ""), "", spent, f"the batch's `{flag_of(key)}`")


class Grant(NamedTuple):
    max_tokens: int
    reserved: list[float]  # of each budget
    lowered_by: Budget | None
    extra: Spend  # what counts of the need's, if the call's usage never arrives


class Account:
    """One agent's reservations in the budgets around it."""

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

    def _room(self, budget: Budget, need: Need, max_tokens: int) -> float:
        """What a call would leave of the budget."""
        used = budget.spent + budget.reserved + budget.share(need.fixed.plus(need.each, max_tokens))
        return float(budget.limit.value - used)

    def _has_room(self, budget: Budget, need: Need, max_tokens: int, spare_holds: bool) -> bool:
        held = budget.held - budget.share(self._held) if spare_holds else 0
        return self._room(budget, need, max_tokens) >= held + budget.share(need.spare)

    def fits(self, need: Need) -> bool:
        return all(self._has_room(budget, need, need.max_tokens, True) for budget in self.budgets)

    async def reserve(
        self, need: Need, check: Callable[[], None], spare_holds: bool = True
    ) -> Grant | Budget:
        """A grant, or the budget that has no room. `check` raises if the caller must give up.

        It waits only for calls in flight, which wait for nothing here, so it cannot deadlock.
        """

        whole = need._replace(fixed=need.fixed.plus(need.extra))

        def must_wait(budget: Budget) -> bool:
            has_room = self._has_room(budget, whole, need.max_tokens, spare_holds)
            return budget.in_flight > 0 and not has_room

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
        """What is held or spared decides whether a call is made, but never cuts its reply."""
        max_tokens, lowered_by = need.max_tokens, None
        for budget in self.budgets:
            if not self._has_room(budget, need, need.min_tokens, spare_holds):
                return budget
            if self._room(budget, need, max_tokens) < 0:
                affordable = self._room(budget, need, 0) / budget.share(need.each)
                max_tokens, lowered_by = max(need.min_tokens, math.floor(affordable)), budget
        reserved, smallest_extra = [], dict[str, float]()
        for budget in self.budgets:
            extra = min(budget.share(need.extra), max(0.0, self._room(budget, need, max_tokens)))
            if not budget.is_default:
                smallest_extra[budget.key] = min(extra, smallest_extra.get(budget.key, extra))
            reserved.append(budget.share(need.fixed.plus(need.each, max_tokens)) + extra)
            budget.reserved += reserved[-1]
            budget.in_flight += 1
            budget.holders_at_work += self._holds and not self.is_at_work
        self.is_at_work = self._holds
        counted = Spend(*(smallest_extra.get(key, 0) for key in ("token_budget", "cost_budget")))
        return Grant(max_tokens, reserved, lowered_by, counted)

    def settle(self, grant: Grant, spent: Spend) -> None:
        self.charge(spent)
        for budget, reserved in zip(self.budgets, grant.reserved, strict=True):
            budget.in_flight -= 1
            # Exactly zero when idle, so that rounding cannot add up.
            budget.reserved = budget.reserved - reserved if budget.in_flight else 0.0
            budget.changed.set()

    def charge(self, spent: Spend) -> None:
        for budget in self.budgets:
            budget.spent += budget.share(spent)
