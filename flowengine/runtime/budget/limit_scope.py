"""The limits around a piece of work: one scope for each run, step and item."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from itertools import takewhile

from flowengine.compiler.plan import BUDGETS, Limit, Limits
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.halts import OUT_OF_BUDGET, Halt, limit_reached
from flowengine.trace.state import Entry

_WAKE_SECONDS = 0.2
_UNTIMED = nullcontext()


class LimitScope:
    def __init__(
        self,
        around: "LimitScope | Sequence[Budget]",
        at: str,
        limits: Limits,
        before: Entry,
        *,
        tolerant: bool = False,
        retrying: bool = False,
    ) -> None:
        """`before` holds what was spent at this address before a resume or a retry."""
        parent = around if isinstance(around, LimitScope) else None
        self.parent, self.at = parent, at
        self._around: tuple[LimitScope, ...] = parent.outward() if parent else ()
        self.limits: Limits = {**parent.limits, **limits} if parent else limits
        given = {key: limit for key, limit in limits.items() if limit.value is not None}
        own = [Budget(key, given[key], at, before.spent) for key in BUDGETS if key in given]
        outer = around.budgets if isinstance(around, LimitScope) else around
        self.budgets: Sequence[Budget] = [*outer, *own]
        #: Apart from the budgets: they replace no default, and a replay has none.
        self.quotas: Sequence[Budget] = parent.quotas if parent else ()
        self.is_evaluated: bool = bool(parent and parent.is_evaluated)
        self.halted: Halt | None = None  # the first that halted it
        self.last_text: str | None = None
        self.wraps_up = False  # its agent holds a reserve for a last answer
        self.withholds = False  # No reader may see a model's text from here: a guard comes first.
        self._tolerant, self._retrying = tolerant, retrying
        self._timeout: Limit | None = given.get("timeout")
        self._has_timeout: bool = bool(self._timeout or (parent and parent._has_timeout))
        used = before.seconds if before.inside else 0.0  # With no call yet, it only stood in line.
        self._seconds_left = self._timeout.value - used if self._timeout else 0.0
        self._timer: asyncio.Timeout | None = None
        self._inside: Counter[str] = Counter()  # calls, by what they do

    @property
    def budget_limits(self) -> list[float]:
        return [budget.limit.value for budget in self.budgets]

    def outward(self) -> tuple["LimitScope", ...]:
        return self, *self._around

    def wraps_up_for(self, halt: Halt) -> bool:
        """An answer that other runs' spending hurried says nothing of an evaluated workflow.

        A batch's row that is resumed alone has a limit of 0, and is left for its batch to go on.
        """
        if halt.is_from_outside and halt.cause and halt.cause.limit == 0:
            return False
        return self.wraps_up and not (self.is_evaluated and halt.is_from_outside)

    def tolerates(self, halt: Halt) -> bool:
        # When a sub-agent meets a budget, its caller can still wrap up from its reserve.
        caller = self.parent if halt.reason in OUT_OF_BUDGET else None
        is_covered = bool(caller and caller.wraps_up_for(halt))
        return self._tolerant and (halt.belongs_to(self.at) or is_covered)

    def halt(self, halt: Halt) -> None:
        """Let nothing new start, from here out to the scope that handles this halt."""
        if not halt.halts:
            return
        for scope in self.outward():
            scope.halted = scope.halted or halt
            if scope.tolerates(halt) or (scope._retrying and halt.is_worth_a_retry):
                break

    def check(self) -> None:
        """Raises if nothing new may start here."""
        for scope in self.outward():
            if scope.halted:
                raise Halt("cancelled")
            deadline = scope._timer and scope._timer.when()
            if deadline is not None and deadline <= asyncio.get_running_loop().time():
                raise scope._timed_out()

    async def sleep(self, seconds: float) -> None:
        """Wait, but not beyond a halt."""
        while seconds > 0:
            self.check()
            await asyncio.sleep(min(seconds, _WAKE_SECONDS))
            seconds -= _WAKE_SECONDS

    def note_text(self, text: str) -> None:
        if text.strip():
            for scope in takewhile(lambda scope: not scope.withholds, self.outward()):
                scope.last_text = text

    def forget_text(self) -> None:
        """What answered an earlier message is no part of the answer to the next."""
        self.last_text = None

    @property
    def is_withheld(self) -> bool:
        return any(scope.withholds for scope in self.outward())

    def _timed_out(self) -> Halt:
        limit = self._timeout
        assert limit and limit.place
        whose = f"`{self.at}`" if self.at else "the run"
        message = f"{whose} reached its `timeout` of {limit.value:g} s"
        return limit_reached("timeout", limit, message, self.at, self.at)

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        """Interrupt the work when the time is up."""
        if not self._timeout:
            yield
            return
        try:
            async with asyncio.timeout(self._seconds_left) as self._timer:
                yield
        except TimeoutError:
            raise self.halted or self._timed_out() from None

    def paused(self) -> AbstractContextManager[None]:
        """Stop the clocks around this scope while a person is asked."""
        return self._counted(asking=1)

    def working(self) -> AbstractContextManager[None]:
        """Around a call of a model or a tool."""
        return self._counted(working=1)

    def queued(self) -> AbstractContextManager[None]:
        """Inside `working`: the call waits its turn. A clock stops once nothing in it works."""
        return self._counted(working=-1, queued=1)

    def _counted(self, **change: int) -> AbstractContextManager[None]:
        return self._counting(change) if self._has_timeout else _UNTIMED

    @contextmanager
    def _counting(self, change: dict[str, int]) -> Iterator[None]:
        timed = [scope for scope in self.outward() if scope._timer]
        for scope in timed:
            scope._inside.update(change)
            scope._set_clock()
        try:
            yield
        finally:
            for scope in timed:
                scope._inside.subtract(change)
                scope._set_clock()

    def _set_clock(self) -> None:
        timer, inside = self._timer, self._inside
        if timer is None or timer.expired():
            return
        deadline, now = timer.when(), asyncio.get_running_loop().time()
        is_stopped = inside["asking"] or (inside["queued"] and not inside["working"])
        if is_stopped and deadline is not None:
            self._seconds_left = deadline - now
            timer.reschedule(None)
        elif not is_stopped and deadline is None:
            timer.reschedule(now + self._seconds_left)
