"""The ledger in PostgreSQL. `postgres_schema.py` has its tables and functions."""

from collections.abc import Iterator
from contextlib import contextmanager

from flowengine.errors import TraceError
from flowengine.trace.ledger import KEPT_SECONDS, LEASE_SECONDS, Amounts, Ledger, Pool
from flowengine.trace.postgres_session import DatabaseError, Session

_OTHERS = f"SELECT * FROM flow_ledger_others(%(id)s, %(holder)s, {LEASE_SECONDS})"
_PUT = f"""SELECT * FROM flow_ledger_put(%(id)s, %(most)s, %(ends)s, %(quota)s, %(about)s,
    %(holder)s, %(process)s, %(spent)s, %(reserved)s, %(held)s, %(ceiling)s,
    {LEASE_SECONDS}, {KEPT_SECONDS})"""
_RESERVED = """(
    SELECT coalesce(sum(reserved), 0) FROM flow_ledger_shares WHERE pool = flow_ledger.id)"""
_COUNT = f"""
    INSERT INTO flow_ledger (id, most, spent) VALUES (%(id)s, %(most)s, %(spent)s) ON CONFLICT (id)
    DO UPDATE SET spent = greatest(flow_ledger.spent, excluded.spent - {_RESERVED})
"""
_FULLEST = f"""
    SELECT * FROM (
        SELECT id, most, ends, quota, about, spent + {_RESERVED} AS used FROM flow_ledger
        WHERE ends > %(now)s AND quota = coalesce(%(quota)s, quota)
    ) AS pools
    ORDER BY used / CASE WHEN %(quota)s::text IS NULL THEN most ELSE 1 END DESC, id LIMIT %(limit)s
"""


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except DatabaseError as problem:
        raise TraceError(str(problem)) from None


class PostgresLedger(Ledger):
    def __init__(self, reading: Session, own: Session) -> None:
        """It writes through a session of its own, so that a wait for a pool holds up no trace."""
        super().__init__()
        self._reading, self._session = reading, own

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Each statement commits by itself."""
        with _reporting():
            yield

    def others(self, pool: Pool, holder: str) -> Amounts:
        return Amounts(*self._session.rows(_OTHERS, {"id": pool.id, "holder": holder})[0])

    def _put(self, pool: Pool, holder: str, own: Amounts) -> tuple[bool, Amounts]:
        values = {"holder": holder, "process": self._process, "ceiling": pool.ceiling}
        [(fits, *others)] = self._session.rows(_PUT, pool._asdict() | own._asdict() | values)
        return fits, Amounts(*others)

    def _delete_share(self, pool: Pool, holder: str) -> None:
        statement = "DELETE FROM flow_ledger_shares WHERE pool = %(id)s AND holder = %(holder)s"
        self._session.rows(statement, {"id": pool.id, "holder": holder})

    def count_at_least(self, pool: Pool, spent: float) -> None:
        self._session.rows(_COUNT, {"id": pool.id, "most": pool.most, "spent": spent})

    def fullest(self, now: float, quota: str | None, limit: int) -> list[tuple[Pool, float]]:
        with _reporting():
            rows = self._reading.rows(_FULLEST, {"now": now, "quota": quota, "limit": limit})
        return [(Pool(*pool), used) for *pool, used in rows]

    def _lock_process(self) -> None:
        self._session.hold(self._process)

    def _unlock_process(self) -> None:
        self._session.release(self._process)
