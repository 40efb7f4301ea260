"""Traces in PostgreSQL: a row a line, byte for byte as a file would hold it."""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from flowengine.errors import Invalid, TraceError
from flowengine.settings import flow_home
from flowengine.trace.codec import Trace, read_lines
from flowengine.trace.events import Event
from flowengine.trace.postgres_schema import prepare
from flowengine.trace.postgres_session import Address, DatabaseError, Session
from flowengine.trace.selection import Selection
from flowengine.trace.status import BY_HOLDER, Holder, RunSummary, summarize
from flowengine.trace.store import Log, RunExists, TraceStore, TraceWriter

if TYPE_CHECKING:
    from flowengine.trace.postgres_ledger import PostgresLedger

_PAGE = 500
_LOG_LINES_A_ROW = 10_000
_LIVE = "coalesce(flow_runs.writer IN (SELECT writer FROM flow_live_writers), false)"
_HOLDER = f"""CASE WHEN {_LIVE} THEN 'process'
    WHEN EXISTS (SELECT FROM flow_handovers WHERE run = flow_runs.run) THEN 'queue' END"""
_IS_NEWEST = """(%(handover)s::text IS NULL OR EXISTS (
    SELECT FROM flow_handovers WHERE id = %(handover)s AND attempt = %(attempt)s::timestamptz))"""
_TAKE = "SET writer = %(writer)s, handover = %(handover)s"
_IS_FREE = f"(flow_runs.writer = %(writer)s OR NOT {_LIVE})"
_CREATE = f"""
    INSERT INTO flow_runs (run, writer, handover)
    SELECT %(run)s, %(writer)s, %(handover)s WHERE {_IS_NEWEST}
    ON CONFLICT (run) DO UPDATE {_TAKE} WHERE flow_runs.lines = 0 AND {_IS_FREE} RETURNING run
"""
_REOPEN = (
    f"UPDATE flow_runs {_TAKE} WHERE run = %(run)s AND {_IS_FREE} AND {_IS_NEWEST} RETURNING run"
)
# `lines` is `seq` already if the line was stored and the answer was lost.
_APPEND = """
    WITH mine AS (
        UPDATE flow_runs SET lines = %(seq)s, latest = %(latest)s,
            opening = coalesce(opening, %(opening)s), batch = coalesce(batch, %(batch)s)
        WHERE run = %(run)s AND writer = %(writer)s AND lines IN (%(seq)s - 1, %(seq)s)
        RETURNING run
    ), stored AS (
        INSERT INTO flow_lines SELECT run, %(seq)s, %(line)s FROM mine ON CONFLICT DO NOTHING
    ) SELECT run FROM mine
"""
# With its handover, or a retry would start the run afresh and repeat its tools.
_DELETE = f"""
    WITH gone AS (DELETE FROM flow_runs WHERE run = %(run)s AND NOT {_LIVE} RETURNING run),
    emptied AS (
        DELETE FROM flow_logs WHERE log IN ('inbox', 'stops') AND name IN (SELECT run FROM gone))
    DELETE FROM flow_handovers WHERE run IN (SELECT run FROM gone)
"""
# It only narrows by text, since the JSON types refuse some strings. `Selection` has the last word.
_SELECTED = f"""
    SELECT started, run, opening, latest, {_HOLDER} FROM flow_runs
    WHERE lines > 0
        AND opening LIKE ALL (%(labels)s::text[]) AND opening LIKE ANY (%(names)s::text[])
        AND (latest LIKE ANY (%(statuses)s::text[])
            OR %(cut_off)s AND (latest NOT LIKE '%%"status"%%' OR latest LIKE '%%"interrupted"%%'))
        AND (started, run) < (coalesce(%(started)s::timestamptz, 'infinity'), %(run)s)
    ORDER BY started DESC, run DESC LIMIT %(count)s
"""
_OF_OPENING = ("time", "name", "workflow", "labels")
_OF_ENDING = ("time", "status", "reason", "turns", "usage", "cost_usd")


class Attempt(NamedTuple):
    """A worker's try at a handover. Once a newer one has begun, it can open no run."""

    handover: str
    began: datetime


class PostgresWriter(TraceWriter):
    def __init__(self, session: Session, run: str, location: str) -> None:
        self.location = location
        self._session, self._key = session, secrets.randbits(63)
        self.identity = {"run": run, "writer": self._key}
        session.hold(self._key)

    def _as_writer(self, statement: str, **values: Any) -> None:
        try:
            is_mine = self._session.rows(statement, self.identity | values)
        except DatabaseError as problem:
            raise TraceError(str(problem)) from None
        if not is_mine:
            raise TraceError(f"cannot write {self.location}: another process has taken it over.")

    def append(self, seq: int, line: bytes) -> None:
        event = json.loads(line)

        def picked(names: tuple[str, ...]) -> str:
            return json.dumps({name: event[name] for name in names if name in event})

        self._as_writer(
            _APPEND,
            seq=seq,
            line=line,
            opening=picked(_OF_OPENING) if seq == 1 else None,
            batch=event.get("labels", {}).get("batch"),
            latest=picked(_OF_ENDING if event["type"] == "run_finished" else ("time",)),
        )

    def sync(self) -> None:
        """Each line is committed already. This is the last look before a tool starts."""
        self._as_writer("SELECT run FROM flow_runs WHERE run = %(run)s AND writer = %(writer)s")

    def close(self) -> None:
        self._session.release(self._key)


class PostgresStore(TraceStore):
    def __init__(self, address: Address, reading: Session, writing: Session) -> None:
        """Two sessions, so that a long read holds up no run."""
        self.home, self._address = flow_home().absolute(), address
        self.reading, self.writing = reading, writing
        self.attempt: Attempt | None = None

    def __str__(self) -> str:
        return str(self._address)

    @property
    def ledger(self) -> "PostgresLedger":
        return _ledger(self._address, self.reading)

    def during(self, attempt: Attempt) -> Self:
        store = copy(self)
        store.attempt = attempt
        return store

    def location(self, run: str) -> str:
        return f"{self}#{run}"

    @contextmanager
    def _opening(self, run: str, statement: str) -> Iterator[tuple[PostgresWriter, bool]]:
        """A new writer, and whether the statement made it the run's."""
        writer = PostgresWriter(self.writing, run, self.location(run))
        handover, began = self.attempt or (None, None)
        try:
            values = writer.identity | {"handover": handover, "attempt": began}
            yield writer, bool(self.writing.rows(statement, values))
        except BaseException:
            writer.close()
            raise

    def create(self, run: str) -> TraceWriter:
        with self._opening(run, _CREATE) as (writer, is_mine):
            if is_mine:
                return writer
            if self.holder(run) == "process" or not self.length(run):
                raise self.busy(run)
            raise RunExists(f"The run {run} exists already.")

    def reopen(self, run: str) -> tuple[Trace, TraceWriter]:
        with self._opening(run, _REOPEN) as (writer, is_mine):
            if not is_mine:
                self._require(run)
                raise self.busy(run)
            return self.read(run).whole(), writer

    def _of_run(self, column: str, run: str) -> Any:
        statement = f"SELECT {column} FROM flow_runs WHERE run = %(run)s"
        found = self.reading.rows(statement, {"run": run})
        return found[0][0] if found else None

    def _require(self, run: str) -> None:
        if self._of_run("run", run) is None:
            raise self._missing(run)

    def _missing(self, run: str) -> Invalid:
        return Invalid(f"There is no run `{run}` in {self}. `flow trace list` shows the runs.")

    def length(self, run: str) -> int:
        """How many lines the run has; 0 if there is no such run."""
        return int(self._of_run("lines", run) or 0)

    def read(self, run: str) -> Trace:
        return read_lines(self.lines(run), self.location(run))

    def events(self, run: str) -> list[Event]:
        """Empty if there is no such run."""
        return self.read(run).events if self.length(run) else []

    def lines(self, run: str, after: int = 0) -> Iterator[bytes]:
        statement = f"""SELECT seq, line FROM flow_lines
            WHERE run = %(run)s AND seq > %(after)s ORDER BY seq LIMIT {_PAGE}"""
        while page := self.reading.rows(statement, {"run": run, "after": after}):
            yield from (line for _, line in page)
            after = page[-1][0]
            if len(page) < _PAGE:
                break
        if not after:
            self._require(run)

    def last_line(self, run: str) -> bytes:
        statement = "SELECT line FROM flow_lines WHERE run = %(run)s ORDER BY seq DESC LIMIT 1"
        for (line,) in self.reading.rows(statement, {"run": run}):
            return bytes(line)
        self._require(run)
        return b""

    def exists(self, run: str) -> bool:
        return self.length(run) > 0

    def log_lines(self, log: Log, name: str) -> Iterator[bytes]:
        statement = "SELECT lines FROM flow_logs WHERE log = %(log)s AND name = %(name)s"
        statement += " ORDER BY seq"
        for (lines,) in self.reading.rows(statement, {"log": log, "name": name}):
            yield from lines.splitlines(keepends=True)

    def add_log_lines(self, log: Log, name: str, lines: Sequence[bytes]) -> None:
        """A statement that is sent twice stores them twice, which changes nothing."""
        statement = "INSERT INTO flow_logs (log, name, lines) VALUES (%(log)s, %(name)s, %(lines)s)"
        for start in range(0, len(lines), _LOG_LINES_A_ROW):
            some = b"".join(lines[start : start + _LOG_LINES_A_ROW])
            self.writing.rows(statement, {"log": log, "name": name, "lines": some})

    def ids(self, prefix: str = "") -> list[str]:
        if not prefix.isprintable():
            return []
        statement = "SELECT run FROM flow_runs WHERE run BETWEEN %(first)s AND %(last)s"
        # Ids are ASCII, and every encoding has its last character.
        found = self.reading.rows(statement, {"first": prefix, "last": f"{prefix}\x7f"})
        return [run for (run,) in found]

    def summaries(self) -> Iterator[RunSummary]:
        return self.select(Selection())

    def select(self, selection: Selection, before: str | None = None) -> Iterator[RunSummary]:
        return selection.of(self._candidates(selection, before))

    def _candidates(self, selection: Selection, before: str | None) -> Iterator[RunSummary]:
        labels, statuses = selection.labels.items(), selection.statuses
        values = {
            "labels": [_holding(json.dumps({name: value})[1:-1]) for name, value in labels],
            "names": [_holding(json.dumps(name)[1:]) for name in selection.names] or ["%"],
            "statuses": [_holding(f'"status": "{status}"') for status in statuses] or ["%"],
            "cut_off": any(status in BY_HOLDER for status in statuses),
            "started": self._of_run("started", before) if before else None,
            "run": before or "",
            "count": _PAGE // 5,
        }
        if before and values["started"] is None:
            return
        while page := self.reading.rows(_SELECTED, values):
            yield from (_summary(*row[1:]) for row in page)
            values |= {"started": page[-1][0], "run": page[-1][1], "count": _PAGE}

    def summary(self, run: str) -> RunSummary:
        statement = f"SELECT run, opening, latest, {_HOLDER} FROM flow_runs WHERE run = %(run)s"
        for row in self.reading.rows(statement, {"run": run}):
            return _summary(*row)
        raise self._missing(run)

    def holder(self, run: str) -> Holder:
        found: Holder = self._of_run(_HOLDER, run)
        return found

    def delete(self, run: str) -> None:
        self.writing.rows(_DELETE, {"run": run})
        if self._of_run("run", run):
            raise self.busy(run)


def _holding(text: str) -> str:
    """A pattern for LIKE."""
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", text) + "%"


def _summary(run: str, opening: str, latest: str, holder: Holder) -> RunSummary:
    first, last = json.loads(opening), json.loads(latest)
    return summarize(run, first["time"], lambda: (first, last), lambda: holder)


@cache
def _connected(url: str, process: int) -> tuple[Address, Session, Session]:
    """Once a process: a forked child must not speak on its parent's connections."""
    address = Address(url)
    writing = Session(address)
    reading = Session(address, reads_for=writing)
    prepare(reading, address)
    return address, reading, writing


@cache
def _ledger(address: Address, reading: Session) -> "PostgresLedger":
    from flowengine.trace.postgres_ledger import PostgresLedger

    return PostgresLedger(reading, Session(address))


def open_store(url: str) -> PostgresStore:
    """Raises Invalid."""
    return PostgresStore(*_connected(url, os.getpid()))
