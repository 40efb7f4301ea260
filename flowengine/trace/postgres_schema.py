"""The tables in PostgreSQL, and their version."""

from flowengine.errors import Invalid
from flowengine.trace.postgres_session import Address, Session

_TABLES = """
CREATE TABLE flow_runs (
    run text COLLATE "C" PRIMARY KEY,
    started timestamptz NOT NULL DEFAULT clock_timestamp(),
    writer bigint,  -- the one that may append; it holds this advisory lock while it lives
    handover text,  -- what that writer works on, if it is a worker
    lines integer NOT NULL DEFAULT 0,
    batch text,
    opening text,  -- JSON: what a listing shows of the first event
    latest text  -- and of the last
);
CREATE INDEX ON flow_runs (started, run);
CREATE INDEX ON flow_runs (batch) WHERE batch IS NOT NULL;

CREATE TABLE flow_lines (
    run text COLLATE "C" REFERENCES flow_runs ON DELETE CASCADE,
    seq integer,
    line bytea NOT NULL,
    PRIMARY KEY (run, seq)
);

CREATE VIEW flow_live_writers AS
    SELECT (classid::bigint << 32) | objid::bigint AS writer FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted;

-- What a submitter gives a worker. Temporal carries only the id.
CREATE TABLE flow_handovers (
    id text PRIMARY KEY,
    run text COLLATE "C" NOT NULL,
    body bytea NOT NULL,
    attempt timestamptz,  -- the newest, which alone may write the run
    pausing boolean NOT NULL DEFAULT false  -- a cancellation is to leave no reason
);
CREATE INDEX ON flow_handovers (run);
"""

_LOGS = """
CREATE TABLE flow_logs (
    log text,  -- batches, inbox or stops
    name text COLLATE "C",
    seq bigint GENERATED ALWAYS AS IDENTITY,
    lines bytea NOT NULL,
    PRIMARY KEY (log, name, seq)
);
"""

_LEDGER = """
-- A pool: a batch's budget, or a quota for one value of `by` in one period.
CREATE TABLE flow_ledger (
    id text COLLATE "C" PRIMARY KEY,
    most float8 NOT NULL,
    ends float8,  -- in seconds since the epoch; null for a batch's
    quota text NOT NULL DEFAULT '',
    about text NOT NULL DEFAULT '',
    spent float8 NOT NULL DEFAULT 0  -- by all holders, those that have left included
);
CREATE INDEX ON flow_ledger (ends);

CREATE TABLE flow_ledger_shares (
    pool text COLLATE "C" REFERENCES flow_ledger ON DELETE CASCADE,
    holder text,
    spent float8 NOT NULL,
    reserved float8 NOT NULL,  -- by calls in flight
    held float8 NOT NULL,  -- for wrap-ups
    process bigint NOT NULL,  -- it holds this advisory lock while it lives
    renewed timestamptz NOT NULL,
    PRIMARY KEY (pool, holder)
);

-- What the other holders have. A reservation that nobody is left to settle counts as spent.
CREATE FUNCTION flow_ledger_others(
    _pool text, _holder text, _lease integer, OUT float8, OUT float8, OUT float8
) LANGUAGE sql AS $others$
    SELECT coalesce((SELECT spent FROM flow_ledger WHERE id = _pool), 0)
            - coalesce(sum(spent) FILTER (WHERE is_own), 0)
            + coalesce(sum(reserved) FILTER (WHERE NOT is_own AND NOT is_live), 0),
        coalesce(sum(reserved) FILTER (WHERE is_live), 0),
        coalesce(sum(held) FILTER (WHERE is_live), 0)
    FROM (
        SELECT spent, reserved, held, holder = _holder AS is_own,
            holder <> _holder AND renewed > clock_timestamp() - _lease * interval '1 second'
                AND process IN (SELECT writer FROM flow_live_writers) AS is_live
        FROM flow_ledger_shares WHERE pool = _pool
    ) AS shares
$others$;

-- Sets one share, under the pool's row lock. If all do not fit, its reservation does not rise.
CREATE FUNCTION flow_ledger_put(
    _pool text, _most float8, _ends float8, _quota text, _about text,
    _holder text, _process bigint, _spent float8, _reserved float8, _held float8,
    _ceiling float8, _lease integer, _kept integer,
    OUT fits boolean, OUT others_spent float8, OUT others_reserved float8, OUT others_held float8
) LANGUAGE plpgsql AS $put$
DECLARE
    before flow_ledger_shares;
BEGIN
    INSERT INTO flow_ledger VALUES (_pool, _most, _ends, _quota, _about) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        DELETE FROM flow_ledger WHERE id IN (
            SELECT id FROM flow_ledger
            WHERE ends < (extract(epoch FROM now()) - _kept)::float8 AND id <> _pool
            LIMIT 8 FOR UPDATE SKIP LOCKED);
    END IF;
    PERFORM FROM flow_ledger WHERE id = _pool FOR NO KEY UPDATE;
    SELECT * INTO before FROM flow_ledger_shares WHERE pool = _pool AND holder = _holder;
    SELECT * INTO others_spent, others_reserved, others_held
        FROM flow_ledger_others(_pool, _holder, _lease);
    fits := others_spent + others_reserved + _spent + _reserved <= _ceiling;
    IF NOT fits THEN
        _reserved := least(_reserved, coalesce(before.reserved, 0));
    END IF;
    INSERT INTO flow_ledger_shares
        VALUES (_pool, _holder, _spent, _reserved, _held, _process, clock_timestamp())
        ON CONFLICT (pool, holder) DO UPDATE SET spent = _spent, reserved = _reserved,
            held = _held, process = _process, renewed = excluded.renewed;
    UPDATE flow_ledger
        SET spent = spent + (_spent - coalesce(before.spent, 0)), most = _most, about = _about
        WHERE id = _pool;
END $put$;

-- Version 1 kept batches' budgets in these.
IF to_regclass('flow_budgets') IS NOT NULL THEN
    LOCK flow_budgets;
    INSERT INTO flow_ledger (id, most, spent)
        SELECT batch || ':' || key, 0, budgets.spent + coalesce(sum(reserved), 0)
        FROM flow_budgets AS budgets LEFT JOIN flow_shares USING (batch, key)
        GROUP BY batch, key, budgets.spent;
    DROP FUNCTION flow_share;
    DROP TABLE flow_shares, flow_budgets;
END IF;
"""

#: Each leads from the version before it to its own, which is its position from 1.
_MIGRATIONS = (_TABLES, _LOGS, _LEDGER)
VERSION = len(_MIGRATIONS)


def _migration() -> str:
    """One statement, so that of several first starts one does everything and the others wait."""
    steps = "".join(
        f"""IF coalesce((SELECT max(version) FROM flow_schema), 0) < {version} THEN
            {statements}
            INSERT INTO flow_schema VALUES ({version});
        END IF;"""
        for version, statements in enumerate(_MIGRATIONS, 1)
    )
    return f"""DO $migrate$ BEGIN
        PERFORM pg_advisory_xact_lock(hashtext('flowengine'), 0);
        CREATE TABLE IF NOT EXISTS flow_schema (version integer NOT NULL);
        {steps}
    END $migrate$"""


def prepare(session: Session, address: Address) -> None:
    """Create or migrate the tables. Raises Invalid if they are of a later version."""
    found = 0
    if session.rows("SELECT to_regclass('flow_schema') IS NOT NULL")[0][0]:
        [(found,)] = session.rows("SELECT coalesce(max(version), 0) FROM flow_schema")
    if found > VERSION:
        raise Invalid(
            f"The database {address} has schema version {found}, and this flowengine reads "
            f"version {VERSION}. Upgrade flowengine to use it."
        )
    if found < VERSION:
        session.rows(_migration())
