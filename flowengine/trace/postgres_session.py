"""One connection to PostgreSQL that outlasts a restart of the server, and a failover.

Every statement is a transaction of its own, so a process that is paused holds no row locked.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction, UntranslatableCharacter

from flowengine import host
from flowengine.errors import Invalid
from flowengine.text import one_line

#: How long a statement waits for a server that has gone away.
OUTAGE_SECONDS = 20
_DEFAULTS = {
    "application_name": "flowengine",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# With these keepalives the server frees the locks of a machine that has vanished.
# A commit that a crash or a failover can undo would let a tool run twice.
_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)
"""
_BAD_URL = (
    "FLOW_DATABASE_URL is no PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with `@`, `/` and `%` in the password as %40, %2F and %25."
)


class DatabaseError(Invalid):
    """The database is out of reach, or refused a statement. A later try may succeed."""


class _NoPrimary(psycopg.OperationalError):
    """Each server that answers is read-only."""


class Address:
    """A database's URL. As text it has no user and no password."""

    def __init__(self, url: str) -> None:
        try:
            self.options: dict[str, Any] = conninfo_to_dict(url.strip())
        except (psycopg.Error, UnicodeError):  # Its message quotes the URL.
            raise Invalid(_BAD_URL) from None
        server, port, name = (str(self.options.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" in server + port + name:  # The rest of a password that was not escaped.
            raise Invalid(_BAD_URL)
        self._shown = f"postgresql://{server}{':' * bool(port)}{port}/{name}"

    def __str__(self) -> str:
        return self._shown


class Session:
    """Threads may share it. A statement may be sent twice, so each must bear repeating."""

    def __init__(self, address: Address, reads_for: "Session | None" = None) -> None:
        """A session that only reads may use a standby, until the one that it reads for writes."""
        self._address, self._writer = address, reads_for
        self._is_read_only = False
        self._connection: psycopg.Connection[Any] | None = None
        self._turn = threading.RLock()
        self._down_since: float | None = None
        self._held: set[int] = set()
        self._keeper: threading.Thread | None = None
        self._look_now = threading.Event()
        host.release_when_idle(lambda: self._rest)

    def rows(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        """Raises DatabaseError."""
        with self._turn:
            while True:
                try:
                    return self._once(statement, values)
                except psycopg.Error as error:
                    if self._writer and isinstance(error, UntranslatableCharacter):
                        return []  # What the database's encoding lacks is in none of its rows.
                    if not self._may_return():
                        raise self._problem(error) from None
                time.sleep(0.1)

    @property
    def _needs_primary(self) -> bool:
        """A standby may lack what this process has just written, and shows no writer's lock."""
        return self._writer is None or self._writer._connection is not None

    def _once(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        if self._connection and self._is_read_only and self._needs_primary:
            self._connection.close()
        if self._connection is None or self._connection.closed:
            self._connection = self._connect()
        try:
            cursor = self._connection.execute(statement, values, binary=values is not None)
        except ReadOnlySqlTransaction:
            if not self._is_read_only:  # The server was demoted under this connection.
                self._connection.close()
            raise
        self._down_since = None
        return cursor.fetchall() if cursor.description else []

    def _open(self, **overrides: str) -> psycopg.Connection[Any]:
        options: dict[str, Any] = {**_DEFAULTS, **self._address.options, **overrides}
        options["client_encoding"] = "UTF8"
        try:
            return psycopg.connect(autocommit=True, **options)
        except UnicodeError:  # The host is no name.
            raise Invalid(_BAD_URL) from None

    def _open_primary(self, standby: psycopg.Connection[Any]) -> psycopg.Connection[Any]:
        """The standby itself if there is no primary, and this session can do without."""
        try:
            primary = self._open(target_session_attrs="read-write")
        except psycopg.OperationalError:
            if not self._needs_primary:
                return standby
            standby.close()
            raise _NoPrimary from None
        standby.close()
        self._is_read_only = False
        return primary

    def _connect(self) -> psycopg.Connection[Any]:
        connection = self._open()
        self._is_read_only = connection.execute("SHOW transaction_read_only").fetchone() == ("on",)
        is_chosen = "target_session_attrs" in self._address.options
        if self._is_read_only and (self._needs_primary or not is_chosen):
            connection = self._open_primary(connection)
        connection.execute(_SETTINGS)
        relock = "SELECT pg_advisory_lock_shared(key) FROM unnest(%s::bigint[]) AS key"
        connection.execute(relock, [list(self._held)])
        return connection

    def _may_return(self) -> bool:
        """A server that never answered is a mistake in the URL, and is not waited for."""
        if self._connection is None or not self._connection.closed:
            self._down_since = None
            return False
        self._down_since = self._down_since or time.monotonic()
        return time.monotonic() - self._down_since < OUTAGE_SECONDS

    def _problem(self, error: psycopg.Error) -> DatabaseError:
        if isinstance(error, _NoPrimary):
            return DatabaseError(
                f"The database {self._address} is read-only, as a standby is. "
                "Name the primary in FLOW_DATABASE_URL, or wait for the failover to end."
            )
        cause = one_line(str(error).partition("\n")[0], 300).rstrip(".")
        if self._connection and not self._connection.closed:
            return DatabaseError(f"The database {self._address} refused a statement: {cause}.")
        return DatabaseError(
            f"Cannot reach the database {self._address}: {cause}. "
            "Start it, or correct FLOW_DATABASE_URL."
        )

    def hold(self, key: int) -> None:
        """Take an advisory lock, which ends with this process, and take it again on a restart."""
        with self._turn:
            self.rows("SELECT pg_advisory_lock_shared(%(key)s::bigint)", {"key": key})
            self._held.add(key)
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep, daemon=True)
                self._keeper.start()

    def release(self, key: int) -> None:
        with self._turn, suppress(psycopg.Error):  # A lost connection has released it.
            if key in self._held:
                self._held.remove(key)
                self._once("SELECT pg_advisory_unlock_shared(%(key)s::bigint)", {"key": key})

    def _rest(self) -> None:
        """End the connection and its thread. The next statement connects again."""
        with self._turn:
            if self._held or self._connection is None:
                return
            self._connection.close()
            keeper = self._keeper
        if keeper:
            self._look_now.set()
            keeper.join(0.5)

    def _keep(self) -> None:
        """Notice a restart even while a run writes nothing, as during a long tool call."""
        while True:
            self._look_now.wait(0.5)
            self._look_now.clear()
            with self._turn, suppress(psycopg.Error):
                if not self._held:
                    self._keeper = None
                    return
                self._once("SELECT")
