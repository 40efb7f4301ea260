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

-- A batch's budget, and each run's share in it. `key` is token_budget or cost_budget.
CREATE TABLE flow_budgets (
    batch text,
    key text,
    spent numeric NOT NULL DEFAULT 0,  -- the sum over its shares
    PRIMARY KEY (batch, key)
);
CREATE TABLE flow_shares (
    batch text,
    key text,
    run text COLLATE "C",
    spent numeric NOT NULL,
    reserved numeric NOT NULL,  -- by calls in flight
    held numeric NOT NULL,  -- for wrap-ups
    changed timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (batch, key, run),
    FOREIGN KEY (batch, key) REFERENCES flow_budgets ON DELETE CASCADE
);
CREATE INDEX ON flow_shares (batch, key) WHERE reserved > 0 OR held > 0;

-- Sets one run's share, unless that would pass `_most` or the attempt has been replaced, and
-- tells what the other runs have. A reservation that nobody is left to settle is `lost`.
CREATE FUNCTION flow_share(
    _batch text, _key text, _run text, _spent numeric, _reserved numeric, _held numeric,
    _most numeric, _handover text, _attempt timestamptz,
    OUT replaced boolean, OUT fits boolean,
    OUT others_spent numeric, OUT others_reserved numeric, OUT others_held numeric,
    OUT others_lost numeric
) LANGUAGE plpgsql AS $share$
BEGIN
    INSERT INTO flow_budgets (batch, key) VALUES (_batch, _key) ON CONFLICT DO NOTHING;
    SELECT spent INTO others_spent FROM flow_budgets WHERE batch = _batch AND key = _key
        FOR NO KEY UPDATE;
    others_spent := others_spent - coalesce(
        (SELECT spent FROM flow_shares WHERE batch = _batch AND key = _key AND run = _run), 0);
    SELECT coalesce(sum(reserved) FILTER (WHERE live), 0),
           coalesce(sum(held) FILTER (WHERE live), 0),
           coalesce(sum(reserved) FILTER (WHERE NOT live), 0)
        INTO others_reserved, others_held, others_lost
        FROM (
            SELECT reserved, held, coalesce(
                changed > clock_timestamp() - interval '15 minutes'
                AND writer IN (SELECT writer FROM flow_live_writers), false) AS live
            FROM flow_shares LEFT JOIN flow_runs USING (run)
            WHERE flow_shares.batch = _batch AND key = _key AND run <> _run
                AND (reserved > 0 OR held > 0)
        ) AS busy;
    replaced := _handover IS NOT NULL AND NOT EXISTS (
        SELECT FROM flow_handovers WHERE id = _handover AND attempt = _attempt);
    fits := _most IS NULL
        OR others_spent + others_reserved + others_lost + _spent + _reserved <= _most;
    IF fits AND NOT replaced THEN
        INSERT INTO flow_shares AS share VALUES (_batch, _key, _run, _spent, _reserved, _held)
            ON CONFLICT (batch, key, run) DO UPDATE
            SET spent = _spent, reserved = _reserved, held = _held, changed = clock_timestamp()
            WHERE (share.spent, share.reserved, share.held) <> (_spent, _reserved, _held);
        UPDATE flow_budgets SET spent = others_spent + _spent
            WHERE batch = _batch AND key = _key AND spent <> others_spent + _spent;
    END IF;
END $share$;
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

#: Each leads from the version before it to its own, which is its position from 1.
_MIGRATIONS = (_TABLES, _LOGS)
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
