"""Runs on many machines. Temporal queues and retries them, and PostgreSQL holds their traces."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from flowengine.errors import Invalid
from flowengine.extras import require_extra
from flowengine.runs.executor import Executor
from flowengine.trace.store import TraceStore

if TYPE_CHECKING:
    from flowengine.fleet.worker import FleetWorker
    from flowengine.trace.postgres import PostgresStore


def _shared(store: TraceStore) -> "PostgresStore":
    for module in ("temporalio", "psycopg"):
        require_extra("temporal", module, "--temporal")
    from flowengine.trace.postgres import PostgresStore

    if not isinstance(store, PostgresStore):
        raise Invalid(
            "--temporal needs the traces in PostgreSQL, where every worker can reach them. "
            "Set FLOW_DATABASE_URL to postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
        )
    return store


async def connect_executor(address: str, store: TraceStore) -> Executor:
    """Raises Invalid."""
    shared = _shared(store)
    from flowengine.fleet.submitter import TemporalExecutor
    from flowengine.fleet.temporal import connect

    return TemporalExecutor(await connect(address), shared)


async def connect_worker(
    address: str, store: TraceStore, concurrency: int, say: Callable[[str], None], quiet: bool
) -> "FleetWorker":
    """Raises Invalid."""
    shared = _shared(store)
    from flowengine.fleet.temporal import connect
    from flowengine.fleet.worker import FleetWorker

    return FleetWorker(await connect(address), shared, concurrency, say, quiet)
