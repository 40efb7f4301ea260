"""A budget that processes share, through the ledger of their store: a quota, or a batch's."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from flowengine.compiler.plan import Limit
from flowengine.errors import TraceError
from flowengine.runtime.budget.ledger import Budget, Share
from flowengine.trace.ledger import LEASE_SECONDS, Amounts, Ledger, Pool
from flowengine.trace.state import Spend

T = TypeVar("T")
_POLL_SECONDS = 0.1
_RENEW_SECONDS = LEASE_SECONDS / 3


class _PoolShare(Share):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool, self.holder = pool, secrets.token_hex(12)
        self.is_stored = False
        self.told: Amounts | None = Amounts()  # None if the ledger may have something else
        self.told_at = time.monotonic()


class SharedBudget(Budget):
    """This process's share, on top of the others' as last seen.

    The runs of one event loop use the same object, so they take turns as a run's agents do. One
    task speaks to the ledger for them all, and those that ask together get the same answer.
    """

    own: _PoolShare

    def __init__(
        self,
        ledger: Ledger,
        pool_now: Callable[[], Pool],
        key: str,
        unit: str,
        limit: Limit,
        title: str,
    ) -> None:
        super().__init__(key, limit, "", Spend(), title)
        self.unit, self._ledger, self._pool_now = unit, ledger, pool_now
        self._past: list[_PoolShare] = []  # of periods that have ended, with calls in flight
        self._is_wanted = asyncio.Event()
        self._answer: asyncio.Future[bool | Exception] | None = None
        self._is_confirming = False
        self._keeper: asyncio.Task[None] | None = None
        self.users = 0
        self._begin_period()

    def _begin_period(self) -> None:
        self.own = _PoolShare(self._pool_now())
        self.ends, self.pool_id = self.own.pool.ends, self.own.pool.id
        self.others_spent = self.others_reserved = self.others_held = 0.0

    def note_change(self) -> None:
        super().note_change()
        self._is_wanted.set()

    async def refresh(self) -> None:
        await self._ask()

    async def confirm(self, share: Share) -> bool:
        self._is_confirming = True
        return await self._ask() and share is self.own

    async def wait_for_change(self) -> None:
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                await super().wait_for_change()
        except TimeoutError:
            await self.refresh()

    async def _ask(self) -> bool:
        """The answer of an exchange that begins after this moment."""
        self._keeper = self._keeper or asyncio.ensure_future(self._keep())
        self._answer = self._answer or asyncio.get_running_loop().create_future()
        self._is_wanted.set()
        if isinstance(answer := await asyncio.shield(self._answer), Exception):
            raise answer
        return answer

    async def _keep(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RENEW_SECONDS):
                    await self._is_wanted.wait()
            self._is_wanted.clear()
            asked, self._answer = self._answer, None
            confirms, self._is_confirming = self._is_confirming, False
            try:
                answer: bool | Exception = await self._exchange(asked is not None, confirms)
            except Exception as error:  # Whoever asks next meets it again, if it lasts.
                answer = error
            if asked:
                asked.set_result(answer)

    async def _exchange(self, is_asked: bool, confirms: bool) -> bool:
        """Store what has changed, and learn the others'. Gives whether the reservations stand."""
        if self.is_outdated:
            self._past.append(self.own)
            self._begin_period()
        ended = [share for share in self._past if not share.calls]
        # Once a share's row is gone, a second word of it would count twice.
        self._past = [share for share in self._past if share.calls]
        await self._leave(ended)
        share, fits = self.own, False
        amounts = self._amounts()
        is_due = time.monotonic() - share.told_at >= _RENEW_SECONDS and any(amounts[1:])
        if confirms or is_due or amounts != share.told:
            share.is_stored, share.told, share.told_at = True, None, time.monotonic()
            put = partial(self._ledger.put, share.pool, share.holder, amounts)
            fits, others = await self._in_ledger(put)
            share.told = amounts if fits or not amounts.reserved else None
        elif is_asked:
            others = await self._in_ledger(partial(self._ledger.others, share.pool, share.holder))
        else:
            return False
        if others != (self.others_spent, self.others_reserved, self.others_held):
            self.others_spent, self.others_reserved, self.others_held = others
            self.changed.set()
        return fits

    def _amounts(self) -> Amounts:
        return Amounts(self.own.spent, self.own.reserved, self.own_held if self.holders else 0.0)

    def _in_ledger(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._ledger.submit(work))

    def _leave(self, shares: list[_PoolShare]) -> "asyncio.Future[list[None]]":
        """It is no coroutine, so that a cancellation cannot keep it from starting."""
        leave = self._ledger.leave
        last_words = (
            partial(leave, share.pool, share.holder, Amounts(share.spent, share.reserved))
            for share in shares
            if share.is_stored or share.spent
        )
        return asyncio.gather(*map(self._in_ledger, last_words))

    async def flush(self) -> None:
        if self._amounts() != self.own.told or self._past:
            await self.refresh()

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        await self._leave([*self._past, self.own])


_in_use: dict[Hashable, SharedBudget] = {}


@asynccontextmanager
async def using(name: Hashable, make: Callable[[], SharedBudget]) -> AsyncIterator[SharedBudget]:
    """The budget of that name on this event loop. On leaving, the ledger has what was spent."""
    key = asyncio.get_running_loop(), name
    budget = _in_use[key] = _in_use.get(key) or make()
    budget.users += 1
    try:
        yield budget
    finally:
        with suppress(TraceError):  # The calls then stay counted at their reservations.
            try:
                if budget.users > 1:
                    await budget.flush()
            finally:
                budget.users -= 1
                if not budget.users:
                    await _in_use.pop(key).close()
