"""The choice between running here and submitting to Temporal."""

from flowengine.runtime.runner import LocalRunner, Runner
from flowengine.runtime.world import Connections
from flowengine.trace.store import TraceStore


async def open_runner(
    store: TraceStore, temporal: str | None, connections: Connections | None = None
) -> Runner:
    """Raises Invalid."""
    if temporal is None:
        return LocalRunner(store, connections)
    from flowengine.fleet import connect_runner

    return await connect_runner(temporal, store)
