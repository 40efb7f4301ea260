"""The store that the environment names, and the run that an argument does."""

import os
from pathlib import Path

from flowengine.extras import require_extra
from flowengine.settings import flow_home
from flowengine.trace.files import FileStore, LooseFile
from flowengine.trace.store import TraceStore


def default_store() -> TraceStore:
    if url := os.environ.get("FLOW_DATABASE_URL"):
        require_extra("postgres", "psycopg", "FLOW_DATABASE_URL")
        from flowengine.trace.postgres import open_store

        return open_store(url)
    return FileStore(flow_home())


def locate(reference: str, store: TraceStore | None = None) -> tuple[TraceStore, str]:
    """The store and id for a RUN argument, which may also be a trace file's path."""
    if os.path.isfile(reference):
        return LooseFile(Path(reference)), reference
    store = store or default_store()
    return store, store.find(reference)
