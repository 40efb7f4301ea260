"""The budgets that lie around a run."""

from flowengine.runtime.budget.ledger import Budget, batch_budget
from flowengine.trace.batches import BatchRecord
from flowengine.trace.events import RunStarted
from flowengine.trace.state import RunState, Spend
from flowengine.trace.store import TraceStore


def budgets_of_row(store: TraceStore, started: RunStarted, before: RunState) -> list[Budget]:
    """For a row that is resumed alone. Only the batch knows how much its budgets have left."""
    state = BatchRecord(store, started.labels["batch"]).state
    keys = state.budgets if state else before.batch_budgets
    return [batch_budget(key, 0, Spend()) for key in keys]
