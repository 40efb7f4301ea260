"""What a submitter gives a worker. It travels through PostgreSQL, so Temporal sees none of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from flowengine.compiler.plan import Plan
from flowengine.fleet.copies import fingerprint
from flowengine.runs import Budget
from flowengine.runs.executor import Job
from flowengine.trace.events import Event, RunResumed
from flowengine.trace.postgres import Attempt, PostgresStore
from flowengine.values import Json, decode, encode

_BEGIN = """
    WITH newest AS (
        UPDATE flow_handovers SET attempt = %(began)s
        WHERE id = %(id)s AND (attempt IS NULL OR attempt <= %(began)s) RETURNING id, run, body
    ), replaced AS (
        UPDATE flow_runs SET writer = NULL FROM newest
        WHERE flow_runs.run = newest.run AND handover = newest.id
    ) SELECT body FROM newest
"""
_WITHDRAW = """
    WITH gone AS (
        DELETE FROM flow_handovers WHERE run = %(run)s AND id = coalesce(%(id)s, id) RETURNING id
    ), forgotten AS (
        DELETE FROM flow_logs
        WHERE log = 'stops' AND name = %(run)s AND lines IN (SELECT id::bytea FROM gone)
    ) UPDATE flow_runs SET writer = NULL WHERE run = %(run)s AND handover IN (SELECT id FROM gone)
"""
_ANNOUNCE_STOP = """
    INSERT INTO flow_logs (log, name, lines) SELECT 'stops', run, id::bytea FROM flow_handovers
    WHERE run = %(run)s AND id = coalesce(%(id)s, id)
"""
_WANTED = """
    SELECT id, attempt FROM flow_handovers WHERE id = ANY(%(ids)s) AND NOT EXISTS (
        SELECT FROM flow_logs WHERE log = 'stops' AND name = run AND lines = id::bytea)
"""


class BudgetSpec(TypedDict):
    """One of the budgets of the run's batch."""

    key: str
    most: float


@dataclass(frozen=True, kw_only=True)
class Submission:
    workflow: str
    files: dict[str, str]  # the fingerprint
    model: str | None
    overrides: list[str]
    inputs: Json
    labels: dict[str, str]
    again: bool
    later_overrides: list[str]
    seen: int  # the events that the trace had; the two above are meant for that moment
    budgets: list[BudgetSpec]
    supersedes: str | None = None

    @classmethod
    def of(cls, job: Job, seen: int, budgets: Sequence[Budget]) -> "Submission":
        return cls(
            workflow=job.plan.root.file,
            files=fingerprint(job.plan),
            model=job.plan.model,
            overrides=list(job.plan.overrides),
            inputs=job.inputs,
            labels=dict(job.labels),
            again=job.again,
            later_overrides=list(job.overrides),
            seen=seen,
            budgets=[BudgetSpec(key=budget.key, most=budget.limit.value) for budget in budgets],
            supersedes=job.supersedes,
        )

    def job(self, plan: Plan, run: str, events: Sequence[Event]) -> Job:
        """What is left to do: a retry of this submission must not reopen the next failure too."""
        job = Job(
            plan=plan, run=run, inputs=self.inputs, labels=self.labels, supersedes=self.supersedes
        )
        if has_moved_on(events, self.seen):
            return job
        return replace(job, again=self.again, overrides=self.later_overrides)


def has_moved_on(events: Sequence[Event], seen: int) -> bool:
    return not all(isinstance(event, RunResumed) for event in events[seen:])


class Submissions:
    """Methods raise DatabaseError."""

    def __init__(self, store: PostgresStore) -> None:
        self._rows, self._read = store.writing.rows, store.reading.rows

    def put(self, id: str, run: str, submission: Submission) -> None:
        self._rows(
            "INSERT INTO flow_handovers VALUES (%(id)s, %(run)s, %(body)s) ON CONFLICT DO NOTHING",
            {"id": id, "run": run, "body": encode(vars(submission))},
        )

    def begin(self, attempt: Attempt) -> Submission | None:
        """Take the run from any earlier attempt. None if it is withdrawn, or a later has begun."""
        found = self._rows(_BEGIN, {"id": attempt.handover, "began": attempt.began})
        if not found:
            return None
        body = decode(found[0][0])
        body.pop("decisions", None)  # Schema 1 had them here. The run waits for them again.
        return Submission(**body)

    def finish(self, attempt: Attempt) -> None:
        self._rows(
            "DELETE FROM flow_handovers WHERE id = %(id)s AND attempt = %(began)s",
            {"id": attempt.handover, "began": attempt.began},
        )

    def withdraw(self, run: str, id: str | None = None) -> None:
        """No worker begins the run after this, and one that has begun can write no more."""
        self._rows(_WITHDRAW, {"run": run, "id": id})

    def mark(self, run: str, *, pausing: bool) -> bool:
        """Say what a cancellation is to mean. False if the run is not handed over."""
        statement = (
            "UPDATE flow_handovers SET pausing = %(pausing)s WHERE run = %(run)s RETURNING id"
        )
        return bool(self._rows(statement, {"run": run, "pausing": pausing}))

    def announce_stop(self, run: str, id: str | None = None) -> None:
        """Tell the run's worker that Temporal has a cancellation for it."""
        self._rows(_ANNOUNCE_STOP, {"run": run, "id": id})

    def unwanted(self, attempts: set[Attempt]) -> set[Attempt]:
        """Those that are being stopped, or were withdrawn or replaced."""
        wanted = self._read(_WANTED, {"ids": [attempt.handover for attempt in attempts]})
        return attempts - {Attempt(*row) for row in wanted}

    def is_pausing(self, id: str) -> bool:
        statement = "SELECT id FROM flow_handovers WHERE id = %(id)s AND pausing"
        return bool(self._rows(statement, {"id": id}))
