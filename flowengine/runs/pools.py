"""Which ledger a store has, and the pool in it that a quota or a batch's budget draws on."""

import hashlib
import json
import os
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from flowengine.compiler.plan import Quota
from flowengine.trace.files import FileStore, LooseFile
from flowengine.trace.ledger import Ledger, Pool
from flowengine.trace.locate import default_store
from flowengine.trace.store import TraceStore

_MAX_SHOWN = 200


def ledger_of(store: TraceStore) -> Ledger:
    if isinstance(store, LooseFile) and store.home / "runs" not in store.path("").parents:
        store = default_store()  # Else a copy of a trace would have quotas of its own.
    if isinstance(store, FileStore):
        return _beside_files(store.home, os.getpid())
    from flowengine.trace.postgres import PostgresStore

    assert isinstance(store, PostgresStore)
    return store.ledger


@lru_cache(maxsize=64)
def _beside_files(home: Path, process: int) -> Ledger:
    """Once a process: a forked child has neither its parent's thread nor its lock."""
    from flowengine.trace.sqlite_ledger import SqliteLedger

    return SqliteLedger(home)


def batch_pool(batch: str, key: str, most: float) -> Pool:
    return Pool(f"{batch}:{key}", float(most))


def period_end(per: str, now: float) -> float:
    hour = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return (hour + timedelta(hours=1)).timestamp()
    if per == "day":
        return (hour.replace(hour=0) + timedelta(days=1)).timestamp()
    return (hour.replace(day=1, hour=0) + timedelta(days=32)).replace(day=1).timestamp()


def quota_pool(workflow: str, quota: Quota, key: str, by: str | None, now: float) -> Pool:
    """Neither the workflow nor the amount is part of its id."""
    ends, name = period_end(quota.per, now), json.dumps([quota.name, quota.per, key])
    id = hashlib.sha256(json.dumps([name, by, int(ends)]).encode()).hexdigest()
    shown = by and by[:_MAX_SHOWN]
    about = {"workflow": workflow, "quota": quota.name, "by": shown, "per": quota.per, "key": key}
    return Pool(id, float(quota.limits[key].value), ends, name, json.dumps(about))
