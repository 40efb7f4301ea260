"""Budgets, and the reservations that keep every call within all of those around it.

Everything here runs on one event loop, so a check and the reservation after it are one step. A
budget that other processes share must then confirm it.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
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


def amount_of(spend: Spend, unit: str) -> float:
    return spend.tokens if unit == "token_budget" else spend.dollars


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


class Share:
    """What this process has used of a budget, or of one period of a quota."""

    def __init__(self, spent: float = 0.0) -> None:
        self.spent, self.reserved, self.calls = spent, 0.0, 0


class Budget:
    """A budget that no other process spends. `SharedBudget` is one that they do."""

    ends: float | None = None  # when its period does, in seconds since the epoch
    pool_id: str | None = None  # in the store's ledger
    others_spent = others_reserved = others_held = 0.0

    def __init__(self, key: str, limit: Limit, owner: str, spent: Spend, title: str = "") -> None:
        """`key` is the `reason` of a run that it stops."""
        self.key, self.unit, self.limit, self.owner = key, key, limit, owner
        self.is_default = bool(owner) and limit.place is None
        self.title = title or (f"`{key}` of `{owner}`" if owner else f"`{key}`")
        if self.is_default:
            self.title = f"the default {self.title}"
        self.own = Share(self.amount(spent))
        self.own_held = 0.0  # for wrap-ups; it is not in flight, so nobody waits for it
        self.holders = 0
        self.holders_at_work = 0  # those that have been granted a call
        self.queue = asyncio.Lock()
        self.changed = asyncio.Event()

    def amount(self, spend: Spend) -> float:
        return amount_of(spend, self.unit)

    @property
    def spent(self) -> float:
        return self.own.spent + self.others_spent

    @property
    def has_calls_in_flight(self) -> bool:
        return bool(self.own.calls or self.others_reserved)

    @property
    def is_outdated(self) -> bool:
        return self.ends is not None and self.ends <= time.time()

    def note_change(self) -> None:
        self.changed.set()

    async def wait_for_change(self) -> None:
        self.changed.clear()
        await self.changed.wait()

    async def refresh(self) -> None:
        """Learn what the other processes have used by now."""

    async def confirm(self, share: Share) -> bool:
        """Whether what is now reserved stands. False if another process took the room first."""
        return True


class Grant(NamedTuple):
    max_tokens: int
    reserved: list[tuple[Share, float]]  # of each budget
    lowered_by: Budget | None
    extra: Spend  # what counts of the need's, if the call's usage never arrives


class Account:
    """One agent's reservations in the budgets around it."""

    def __init__(self, budgets: Sequence[Budget], holds: bool = False) -> None:
        self.budgets, self._holds = budgets, holds
        self._held, self.is_at_work = Spend(), False
        #: Told of the budgets with no room for a whole call. It raises if the call is to wait.
        self.when_full: Callable[[Sequence[Budget]], None] | None = None
        for budget in budgets:
            budget.holders += holds

    def close(self) -> None:
        self.hold(Spend())
        self._set_at_work(False)
        for budget in self.budgets:
            budget.holders -= self._holds

    def hold(self, spend: Spend) -> None:
        """Keep this much from other agents, in place of what was kept before."""
        for budget in self.budgets:
            budget.own_held += budget.amount(spend) - budget.amount(self._held)
            budget.note_change()
        self._held = spend

    def take_up_work(self) -> None:
        """Its agent has made a call, though not in this process."""
        self._set_at_work(self._holds)

    def _room(self, budget: Budget, need: Need, max_tokens: int) -> float:
        """What a call would leave of the budget."""
        used = budget.spent + budget.own.reserved + budget.others_reserved
        used += budget.amount(need.fixed.plus(need.each, max_tokens))
        return float(budget.limit.value - used)

    def _has_room(self, budget: Budget, need: Need, max_tokens: int, spare_holds: bool) -> bool:
        held = budget.own_held + budget.others_held - budget.amount(self._held)
        held = held if spare_holds else 0
        return self._room(budget, need, max_tokens) >= held + budget.amount(need.spare)

    async def refresh(self) -> None:
        for budget in self.budgets:
            await budget.refresh()

    def fits(self, need: Need) -> bool:
        return all(self._has_room(budget, need, need.max_tokens, True) for budget in self.budgets)

    async def reserve(
        self, need: Need, check: Callable[[], None], spare_holds: bool = True
    ) -> Grant | Budget | None:
        """A grant, or the budget that has no room. `check` raises if the caller must give up.

        None if another process took the room or a period ended, so the call must be planned anew.
        It waits only for calls in flight, which wait for nothing here, so it cannot deadlock.
        """

        whole = need._replace(fixed=need.fixed.plus(need.extra))

        def is_full(budget: Budget) -> bool:
            return not self._has_room(budget, whole, need.max_tokens, spare_holds)

        def must_wait(budget: Budget) -> bool:
            return budget.has_calls_in_flight and is_full(budget)

        while tight := next(filter(must_wait, self.budgets), None):
            async with tight.queue:
                while must_wait(tight):
                    check()
                    await tight.wait_for_change()
        check()
        if self.when_full:
            self.when_full(list(filter(is_full, self.budgets)))
        was_at_work, grant = self.is_at_work, self._grant(need, spare_holds)
        if isinstance(grant, Budget):
            return None if grant.is_outdated else grant
        is_confirmed = False
        try:
            is_confirmed = await self._confirm(grant)
        finally:
            if not is_confirmed:
                self._set_at_work(was_at_work)
                self.settle(grant, Spend())
        return grant if is_confirmed else None

    async def _confirm(self, grant: Grant) -> bool:
        for budget, (share, _) in zip(self.budgets, grant.reserved, strict=True):
            if not await budget.confirm(share):
                return False
        return True

    def _set_at_work(self, is_at_work: bool) -> None:
        for budget in self.budgets:
            budget.holders_at_work += is_at_work - self.is_at_work
        self.is_at_work = is_at_work

    def _grant(self, need: Need, spare_holds: bool) -> Grant | Budget:
        """What is held or spared decides whether a call is made, but never cuts its reply."""
        max_tokens, lowered_by = need.max_tokens, None
        for budget in self.budgets:
            if not self._has_room(budget, need, need.min_tokens, spare_holds):
                return budget
            if self._room(budget, need, max_tokens) < 0:
                affordable = self._room(budget, need, 0) / budget.amount(need.each)
                max_tokens, lowered_by = max(need.min_tokens, math.floor(affordable)), budget
        reserved, smallest_extra = [], dict[str, float]()
        for budget in self.budgets:
            extra = min(budget.amount(need.extra), max(0.0, self._room(budget, need, max_tokens)))
            if not budget.is_default:
                smallest_extra[budget.unit] = min(extra, smallest_extra.get(budget.unit, extra))
            amount = budget.amount(need.fixed.plus(need.each, max_tokens)) + extra
            reserved.append((budget.own, amount))
            budget.own.reserved += amount
            budget.own.calls += 1
        self._set_at_work(self._holds)
        counted = Spend(*(smallest_extra.get(key, 0) for key in ("token_budget", "cost_budget")))
        return Grant(max_tokens, reserved, lowered_by, counted)

    def settle(self, grant: Grant, spent: Spend) -> None:
        """A call counts in the period in which it was reserved."""
        for budget, (share, reserved) in zip(self.budgets, grant.reserved, strict=True):
            share.spent += budget.amount(spent)
            share.calls -= 1
            # Exactly zero when idle, so that rounding cannot add up.
            share.reserved = share.reserved - reserved if share.calls else 0.0
            budget.note_change()

    def charge(self, spent: Spend) -> None:
        for budget in self.budgets:
            budget.own.spent += budget.amount(spent)
            budget.note_change()
