"""One connection to PostgreSQL that outlasts a restart of the server.

Every statement is a transaction of its own, so a process that is paused holds no row locked.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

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
_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4
"""
_BAD_URL = (
    "FLOW_DATABASE_URL is no PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with `@`, `/` and `%` in the password as %40, %2F and %25."
)


class DatabaseError(Invalid):
    """The database is out of reach, or refused a statement. A later try may succeed."""


class Address:
    """A database's URL. As text it has no user and no password."""

    def __init__(self, url: str) -> None:
        try:
            self.options: dict[str, Any] = conninfo_to_dict(url.strip())
        except (psycopg.Error, UnicodeError):  # Its message quotes the URL.
            raise Invalid(_BAD_URL) from None
        host, port, name = (str(self.options.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" in host + port + name:  # The rest of a password that was not escaped.
            raise Invalid(_BAD_URL)
        self._shown = f"postgresql://{host}{':' * bool(port)}{port}/{name}"

    def __str__(self) -> str:
        return self._shown


class Session:
    """Threads may share it. A statement may be sent twice, so each must bear repeating."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection: psycopg.Connection[Any] | None = None
        self._turn = threading.RLock()
        self._down_since: float | None = None
        self._held: set[int] = set()
        self._keeper: threading.Thread | None = None

    def rows(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        """Raises DatabaseError."""
        with self._turn:
            while True:
                try:
                    return self._once(statement, values)
                except psycopg.Error as error:
                    if not self._may_return():
                        raise self._problem(error) from None
                time.sleep(0.1)

    def _once(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        if self._connection is None or self._connection.closed:
            self._connection = self._connect()
        self._down_since = None
        cursor = self._connection.execute(statement, values, binary=values is not None)
        return cursor.fetchall() if cursor.description else []

    def _connect(self) -> psycopg.Connection[Any]:
        options: dict[str, Any] = {**_DEFAULTS, **self._address.options, "client_encoding": "UTF8"}
        try:
            connection = psycopg.connect(autocommit=True, **options)
        except UnicodeError:  # The host is no name.
            raise Invalid(_BAD_URL) from None
        connection.execute(_SETTINGS)
        relock = "SELECT pg_advisory_lock_shared(key) FROM unnest(%s::bigint[]) AS key"
        connection.execute(relock, [list(self._held)])
        return connection

    def _may_return(self) -> bool:
        """A server that never answered is a mistake in the URL, and is not waited for."""
        if self._connection is None or not self._connection.closed:
            return False
        self._down_since = self._down_since or time.monotonic()
        return time.monotonic() - self._down_since < OUTAGE_SECONDS

    def _problem(self, error: psycopg.Error) -> DatabaseError:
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

    def _keep(self) -> None:
        """Notice a restart even while a run writes nothing, as during a long tool call."""
        while True:
            time.sleep(0.5)
            with self._turn, suppress(psycopg.Error):
                if not self._held:
                    self._keeper = None
                    return
                self._once("SELECT")
