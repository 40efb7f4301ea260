"""A batch's budget across workers: each call's reservation is confirmed in PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

from flowengine.compiler.plan import Limit
from flowengine.errors import TraceError
from flowengine.runs import Budget
from flowengine.runs.executor import Job
from flowengine.trace.postgres import PostgresStore
from flowengine.trace.postgres_session import DatabaseError
from flowengine.trace.state import RunState, Spend

_LOOK_SECONDS = 0.1
# Amounts are stored to nine places, and rounding must not refuse what the ledger allowed.
_PLACES, _ROUNDING = 9, 1e-8
_SHARE = """SELECT * FROM flow_share(%(batch)s, %(key)s, %(run)s, %(spent)s, %(reserved)s, %(held)s,
    %(most)s, %(handover)s, %(attempt)s)"""
_HANDED_OVER = "SELECT run FROM flow_handovers"


class BudgetSpec(TypedDict):
    batch: str
    key: str
    most: float
    setting: str
    owner: str
    title: str


class _Share(NamedTuple):
    spent: float = 0.0
    reserved: float = 0.0
    held: float = 0.0


def spec_of(budget: Budget, job: Job) -> BudgetSpec:
    return BudgetSpec(
        batch=job.labels["batch"],
        key=budget.key,
        most=budget.limit.value,
        setting=budget.limit.setting,
        owner=budget.owner,
        title=budget.title,
    )


class SharedBudget(Budget):
    """One run's view of the budget: its own amounts, on top of the other runs' as last seen."""

    def __init__(self, store: PostgresStore, spec: BudgetSpec, run: str, spent: Spend) -> None:
        limit = Limit(spec["most"], None, spec["setting"])
        super().__init__(spec["key"], limit, spec["owner"], spent, spec["title"])
        handover, began = store.attempt or (None, None)
        self._rows = store.writing.rows
        self._identity = {"batch": spec["batch"], "key": self.key, "run": run}
        self._attempt: dict[str, Any] = {"handover": handover, "attempt": began}
        self._others, self._told = _Share(), _Share()

    @property
    def _own_calls(self) -> int:
        """The other runs' calls count as one, for which a call that does not fit waits."""
        return self.in_flight - bool(self._others.reserved)

    @property
    def _own(self) -> _Share:
        others = self._others
        reserved = self.reserved - others.reserved if self._own_calls else 0
        amounts = self.spent - others.spent, reserved, self.held - others.held
        return _Share(*(max(0.0, round(amount, _PLACES)) for amount in amounts))

    def exchange(self, most: float | None = None) -> bool:
        """Store this run's share, if all stay within `most`, and learn the others'."""
        own, calls = self._own, self._own_calls
        amounts = {**own._asdict(), "most": most}
        exact = {name: None if x is None else Decimal(str(x)) for name, x in amounts.items()}
        try:
            [(replaced, fits, *found)] = self._rows(_SHARE, self._identity | self._attempt | exact)
        except DatabaseError as problem:
            raise TraceError(str(problem)) from None
        if replaced:
            raise TraceError("Another worker has taken the run over.")
        spent, reserved, held, lost = map(float, found)
        self._others = _Share(spent + lost, reserved, held)
        self.spent, self.reserved, self.held = map(sum, zip(own, self._others, strict=True))
        self.in_flight = calls + bool(reserved)
        self._told = own if fits else self._told
        self.changed.set()
        return bool(fits)

    def confirm(self) -> bool:
        return self.exchange(self.limit.value + _ROUNDING)

    async def keep_in_step(self) -> None:
        """Give back what settled calls did not use, and look for room while a call waits."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self.queue.locked() or self._own != self._told:
                self.exchange()


@asynccontextmanager
async def shared(
    store: PostgresStore, specs: Sequence[BudgetSpec], run: str, spent: Spend
) -> AsyncIterator[list[SharedBudget]]:
    """The budgets around one attempt. If it breaks off, what it reserved stays counted."""
    budgets = [SharedBudget(store, spec, run, spent) for spec in specs]
    for budget in budgets:
        budget.exchange()
    try:
        async with asyncio.TaskGroup() as group:
            keepers = [group.create_task(budget.keep_in_step()) for budget in budgets]
            yield budgets
            for keeper in keepers:
                keeper.cancel()
    except BaseExceptionGroup as raised:
        raise raised.exceptions[0] from None
    for budget in budgets:
        budget.exchange()


def count_earlier_runs(
    store: PostgresStore, specs: Sequence[BudgetSpec], spent: Mapping[str, Spend]
) -> None:
    """Set the shares of a batch's runs, since some may have run on no worker.

    What an earlier submitter left to the workers is theirs to count.
    """
    for run in spent.keys() - {run for (run,) in store.reading.rows(_HANDED_OVER)}:
        # A worker may have gone on with it since the batch looked.
        used = RunState(events)[""].spent if (events := store.events(run)) else spent[run]
        for spec in specs:
            SharedBudget(store, spec, run, used).exchange()
