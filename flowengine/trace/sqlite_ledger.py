"""The ledger beside trace files: `HOME/ledger/ledger.sqlite3`."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from flowengine.errors import TraceError
from flowengine.trace.ledger import KEPT_SECONDS, LEASE_SECONDS, Amounts, Ledger, Pool

_VERSION = 1
_BUSY_SECONDS = 30
_TABLES = (
    """CREATE TABLE pools (
        id TEXT PRIMARY KEY, most REAL NOT NULL, ends REAL, quota TEXT NOT NULL,
        about TEXT NOT NULL, spent REAL NOT NULL DEFAULT 0) WITHOUT ROWID""",
    "CREATE INDEX pools_by_end ON pools (ends)",
    """CREATE TABLE shares (
        pool TEXT REFERENCES pools ON DELETE CASCADE, holder TEXT,
        spent REAL NOT NULL, reserved REAL NOT NULL, held REAL NOT NULL,
        process INTEGER NOT NULL, renewed REAL NOT NULL,
        PRIMARY KEY (pool, holder)) WITHOUT ROWID""",
    f"PRAGMA user_version = {_VERSION}",
)
_RESERVED = "(SELECT total(reserved) FROM shares WHERE pool = pools.id)"
_FULLEST = f"""
    SELECT id, most, ends, quota, about, spent + {_RESERVED} AS used FROM pools
    WHERE ends > :now AND quota = coalesce(:quota, quota)
    ORDER BY used / CASE WHEN :quota IS NULL THEN most ELSE 1 END DESC, id LIMIT :limit
"""
# A flood of values of `by` is cleared a little at a time, so that no call waits for it.
_PURGE = "DELETE FROM pools WHERE id IN (SELECT id FROM pools WHERE ends < ? LIMIT 8)"


class SqliteLedger(Ledger):
    """It keeps nothing open between transactions but a lock, while it has a share."""

    _db: sqlite3.Connection  # during a transaction
    _lock: BaseFileLock

    def __init__(self, home: Path) -> None:
        super().__init__()
        self._folder = home / "ledger"
        self._path = self._folder / "ledger.sqlite3"

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(
                sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            ) as db:
                yield db
        except (sqlite3.Error, OSError) as error:
            cause, fix = str(error), "Check its permissions, and the free space"
            if isinstance(error, OSError):
                cause = error.strerror or cause
            elif "locked" in cause:
                fix = "Continue or end the process that is paused while it has the file open"
            elif not isinstance(error, sqlite3.OperationalError):
                fix = "Restore it from a copy, or delete it, which starts every quota afresh"
            raise TraceError(f"cannot use the ledger {self._path}: {cause}. {fix}.") from None

    def _has_tables(self, db: sqlite3.Connection) -> bool:
        [(version,)] = db.execute("PRAGMA user_version")
        if version > _VERSION:
            raise TraceError(f"a later flowengine wrote the ledger {self._path}. Upgrade this one.")
        return bool(version)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._connected() as self._db:
            self._db.execute("PRAGMA foreign_keys = ON")
            self._db.execute("BEGIN IMMEDIATE")
            if not self._has_tables(self._db):
                for statement in _TABLES:
                    self._db.execute(statement)
            yield
            self._db.execute("COMMIT")

    def _shares(self, pool: Pool, holder: str) -> tuple[Amounts, Amounts]:
        """The holder's as it is stored, and the others'."""
        [(spent,)] = self._db.execute("SELECT total(spent) FROM pools WHERE id = ?", [pool.id])
        own, reserved, held = Amounts(), 0.0, 0.0
        shares = "SELECT holder, process, renewed, spent, reserved, held FROM shares WHERE pool = ?"
        for whose, process, renewed, *amounts in self._db.execute(shares, [pool.id]).fetchall():
            share = Amounts(*amounts)
            if whose == holder:
                own = share
            elif abs(time.time() - renewed) < LEASE_SECONDS and self._is_alive(process):
                reserved, held = reserved + share.reserved, held + share.held
            else:
                spent += share.reserved
        return own, Amounts(spent - own.spent, reserved, held)

    def others(self, pool: Pool, holder: str) -> Amounts:
        return self._shares(pool, holder)[1]

    def _open_pool(self, pool: Pool) -> None:
        if self._db.execute("INSERT OR IGNORE INTO pools VALUES (?, ?, ?, ?, ?, 0)", pool).rowcount:
            self._db.execute(_PURGE, [time.time() - KEPT_SECONDS])

    def _put(self, pool: Pool, holder: str, own: Amounts) -> tuple[bool, Amounts]:
        self._open_pool(pool)
        before, others = self._shares(pool, holder)
        fits = others.spent + others.reserved + own.spent + own.reserved <= pool.ceiling
        if not fits:
            own = own._replace(reserved=min(own.reserved, before.reserved))
        self._db.execute(
            "REPLACE INTO shares VALUES (?, ?, ?, ?, ?, ?, ?)",
            [pool.id, holder, *own, self._process, time.time()],
        )
        self._db.execute(
            "UPDATE pools SET spent = spent + ?, most = ?, about = ? WHERE id = ?",
            [own.spent - before.spent, pool.most, pool.about, pool.id],
        )
        return fits, others

    def _delete_share(self, pool: Pool, holder: str) -> None:
        self._db.execute("DELETE FROM shares WHERE pool = ? AND holder = ?", [pool.id, holder])

    def count_at_least(self, pool: Pool, spent: float) -> None:
        self._open_pool(pool)
        statement = f"UPDATE pools SET spent = max(spent, ? - {_RESERVED}) WHERE id = ?"
        self._db.execute(statement, [spent, pool.id])

    def fullest(self, now: float, quota: str | None, limit: int) -> list[tuple[Pool, float]]:
        if not self._path.exists():
            return []
        with self._connected() as db:
            if not self._has_tables(db):
                return []
            rows = db.execute(_FULLEST, {"now": now, "quota": quota, "limit": limit})
            return [(Pool(*pool), used) for *pool, used in rows]

    # Locks are taken and tried only inside a transaction, so no two processes do it at once.

    def _lock_file(self, process: int | str) -> Path:
        return self._folder / f"{process}.lock"

    def _is_alive(self, process: int | str) -> bool:
        """The file of a process that is gone is deleted."""
        path = self._lock_file(process)
        if process == self._process and self._holders:
            return True
        if path.exists():
            try:
                with FileLock(path, timeout=0, mode=0o600):
                    pass
            except Timeout:
                return True
            with suppress(OSError):
                path.unlink()
        return False

    def _lock_process(self) -> None:
        for path in list(self._folder.glob("*.lock")):
            self._is_alive(path.stem)
        self._lock = FileLock(self._lock_file(self._process), mode=0o600, thread_local=False)
        self._lock.acquire()

    def _unlock_process(self) -> None:
        self._lock.release()
        with suppress(OSError):
            self._lock_file(self._process).unlink()
