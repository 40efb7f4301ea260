"""The budgets that lie around a run: its quotas, and its batch's.

The ledger is imported where it is used, so that a run with neither loads none of it.
"""

import json
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from flowengine.compiler.plan import Limit, Plan, Quota
from flowengine.errors import Invalid, TraceError
from flowengine.runtime.budget.ledger import Budget, amount_of, flag_of
from flowengine.runtime.halts import QUOTA
from flowengine.text import one_line, utc_time
from flowengine.trace.events import RunStarted
from flowengine.trace.state import RunState, Spend
from flowengine.trace.store import TraceStore
from flowengine.values import Json

if TYPE_CHECKING:
    from flowengine.trace.batches import BatchRecord
    from flowengine.trace.ledger import Pool

Opening = AbstractAsyncContextManager[Budget]


def _shared(
    store: TraceStore, pool_now: Callable[[], "Pool"], key: str, unit: str, limit: Limit, title: str
) -> Opening:
    from flowengine.runs.pools import ledger_of
    from flowengine.runtime.budget.shared import SharedBudget, using

    ledger = ledger_of(store)
    name = ledger, pool_now(), str(limit.place)
    return using(name, partial(SharedBudget, ledger, pool_now, key, unit, limit, title))


@asynccontextmanager
async def _opened(openings: Iterable[Opening]) -> AsyncIterator[list[Budget]]:
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(opening) for opening in openings]


def quota_budgets(
    store: TraceStore, workflow: str, quotas: Sequence[tuple[Quota, str | None]]
) -> AbstractAsyncContextManager[list[Budget]]:
    """Each quota comes with the run's value of `by`."""

    def opening(quota: Quota, key: str, by: str | None) -> Opening:
        from flowengine.runs.pools import quota_pool

        def pool_now() -> "Pool":
            return quota_pool(workflow, quota, key, by, time.time())

        whose = f" for `{one_line(by, 60)}`" if by else ""
        title = f"the quota `{quota.name}`{whose}"
        return _shared(store, pool_now, QUOTA, key, quota.limits[key], title)

    return _opened(opening(quota, key, by) for quota, by in quotas for key in quota.limits)


def _batch_title(key: str) -> str:
    return f"the batch's `{flag_of(key)}`"


def batch_budgets(
    store: TraceStore, batch: str, limits: Mapping[str, float]
) -> AbstractAsyncContextManager[list[Budget]]:
    def opening(key: str, most: float) -> Opening:
        from flowengine.runs.pools import batch_pool

        pool_now = partial(batch_pool, batch, key, most)
        return _shared(store, pool_now, key, key, Limit(most, None, ""), _batch_title(key))

    return _opened(opening(key, most) for key, most in limits.items())


def count_earlier_starts(record: "BatchRecord", limits: Mapping[str, float], spent: Spend) -> None:
    """`spent` is what the traces show, of starts with no budget too. Raises Invalid."""
    for key, most in limits.items():
        from flowengine.runs.pools import batch_pool, ledger_of

        ledger, pool = ledger_of(record.store), batch_pool(record.id, key, most)
        try:
            ledger.submit(partial(ledger.count_at_least, pool, amount_of(spent, key))).result()
        except TraceError as error:
            raise Invalid(f"The batch's budget cannot be held: {error}") from None


def budgets_of_row(store: TraceStore, started: RunStarted, before: RunState) -> list[Budget]:
    """For a row that is resumed alone. Only the batch's command says how high its budgets are."""
    from flowengine.trace.batches import BatchRecord

    state = BatchRecord(store, started.labels["batch"]).state
    keys = state.budgets if state else before.batch_budgets
    return [Budget(key, Limit(0, None, ""), "", Spend(), _batch_title(key)) for key in keys]


def quota_usage(store: TraceStore, plans: Iterable[Plan], limit: int = 200) -> list[Json]:
    """This period's use of the plans' quotas, or of all in the store, the fullest first.

    `spent` includes what calls in flight have reserved. It blocks, and raises Invalid.
    """
    from flowengine.runs.pools import ledger_of, quota_pool

    ledger, now, roots = ledger_of(store), time.time(), [plan.root for plan in plans]
    declared = {
        (pool := quota_pool(root.name, quota, key, None, now)).quota: (root, quota, pool)
        for root in reversed(roots)
        for quota in root.quotas
        for key in quota.limits
    }
    try:
        rows = [] if roots else [_row(*found) for found in ledger.fullest(now, None, limit)]
        for name, (root, quota, unused) in declared.items():
            pools = ledger.fullest(now, name, limit) or ([] if quota.by else [(unused, 0.0)])
            for pool, spent in pools:
                rows.append(_row(pool._replace(most=unused.most), spent) | {"workflow": root.name})
    except TraceError as error:
        raise Invalid(f"The quotas cannot be read: {error}") from None
    return sorted(rows, key=lambda row: -row["spent"] / row["limit"])[:limit]


def _row(pool: "Pool", spent: float) -> Json:
    about: Json = json.loads(pool.about)
    places = None if about["key"] == "token_budget" else 12
    amounts = {"limit": round(pool.most, places), "spent": round(spent, places)}
    return about | amounts | {"resets_at": utc_time(pool.ends or 0)}
