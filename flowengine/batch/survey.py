"""What the store already holds of each row, and so what is left to do."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import Literal, NamedTuple

from flowengine.batch.identity import Digests, RowMatcher, digests_of, id_of, limit_overrides
from flowengine.batch.results import Results
from flowengine.batch.rows import Row
from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs import QUOTA
from flowengine.runs.opening import attachments_of
from flowengine.runs.results import Result
from flowengine.runs.stored import result_so_far
from flowengine.text import counted, listed
from flowengine.trace.batches import BatchRecord, RowRun, Spent, Version
from flowengine.trace.codec import Trace
from flowengine.trace.events import PROVIDER, SUPERSEDED, FileAttached, ModelReply, ToolStarted
from flowengine.trace.state import RunState, Spend
from flowengine.trace.store import TraceStore

IfChanged = Literal["stop", "keep", "rerun"]

UNFINISHED = "The batch ended before this row did. The same command goes on with it."
_GONE = (
    "This row ran before, and neither its trace nor its result in OUT is left. "
    "To run it afresh, name another OUT."
)


class RowState(NamedTuple):
    """A row's run, as the store has it."""

    run: str
    result: Result | None = None  # None if it never started
    is_due: bool = True
    overrides: Sequence[str] = ()  # limits that it does not know yet
    supersedes: str | None = None  # the run that it goes on from, as a fork
    waits_for_provider: bool = False
    has_tickets: bool = False  # It holds calls that the provider may have.


def read_if_begun(store: TraceStore, run: str) -> Trace | None:
    """None also for a start that was killed before its first line was whole."""
    if not store.exists(run):
        return None
    trace = store.read(run)  # If this fails, what it spent is unknown, and no budget can be held.
    return trace if trace.events or trace.damage else None


def spent_by(run: str, trace: Trace, state: RunState) -> Spent:
    attachments: dict[str, list[str]] = defaultdict(list)
    for event in trace.events:
        if isinstance(event, FileAttached):
            attachments[event.path].append(event.part)
    return Spent(run, *state[""].spent, dict(attachments))


class _Begun(NamedTuple):
    entry: RowRun
    spent: Spent
    trace: Trace | None  # None once it is pruned
    state: RunState

    @property
    def is_superseded(self) -> bool:
        return self.state.finished is not None and self.state.finished.reason == SUPERSEDED

    @property
    def did_work(self) -> bool:
        """Else starting over repeats nothing, as after a misspelt model."""
        if self.trace is None:
            return True
        if self.state.submitted:
            return True
        return any(isinstance(event, ModelReply | ToolStarted) for event in self.trace.events)


@dataclass
class Survey:
    plan: Plan
    record: BatchRecord
    today: Version
    in_out: Results  # what OUT held at the start
    retry_failed: bool
    if_changed: IfChanged
    is_void: Callable[[Trace], bool] = lambda trace: False  # Under `rerun`, its row starts over.

    def __post_init__(self) -> None:
        self.spent: dict[str, Spend] = {}  # by every run of the batch
        self.new_runs: list[RowRun] = []
        self._store, self._attachments = self.record.store, attachments_of(self.plan)
        self._outdated, self._changes = 0, dict[str, None]()
        self._index_in_out = {result.run: at for at, result in enumerate(self.in_out)}

    @property
    def total_spent(self) -> Spend:
        return reduce(Spend.plus, self.spent.values(), Spend())

    def row_states(self, rows: Sequence[Row], shared: Collection[str]) -> Iterator[RowState]:
        """One a row. Raises Invalid at the end if rows ran under another workflow."""
        runs_of: dict[str, list[RowRun]] = defaultdict(list)
        for entry in self.record.runs.values():
            runs_of[entry.row].append(entry)
        own = [digests_of(row.own) for row in rows]
        matcher = RowMatcher(own, self.today, shared)
        known = matcher.match(self.record.runs.values(), self.record.versions)
        new_ids = _NewRowIds(runs_of)
        for index, row in enumerate(rows):
            name = known.get(index) or new_ids.take(own[index])
            begun = [found for entry in runs_of.pop(name, ()) if (found := self._begun(entry))]
            yield self._row_state(row, name, own[index], begun)
        for entries in runs_of.values():  # Rows that were taken out of ROWS have spent too.
            for entry in entries:
                self._begun(entry)
        if self._outdated:
            raise Invalid(
                f"{counted(self._outdated, 'row')} of this batch ran before a change to "
                f"{listed(self._changes)}. Nothing ran now. Undo the change, or add one of:\n"
                "  --if-changed keep   completed rows stand, and the others go on under the "
                "change, repeating nothing\n"
                "  --if-changed rerun  those rows start over, and their calls and tools run again"
            )

    def _begun(self, entry: RowRun) -> _Begun | None:
        trace = read_if_begun(self._store, entry.run)
        state = RunState(trace.events if trace else ())
        spent = spent_by(entry.run, trace, state) if trace else self.record.spent.get(entry.run)
        if spent is None and (result := self._result_in_out(entry.run)):
            spent = Spent(entry.run, result.usage["total_tokens"], result.cost_usd or 0.0)
        if spent is None:
            return None
        self.spent[entry.run] = Spend(spent.tokens, spent.dollars)
        return _Begun(entry, spent, trace, state)

    def _result_in_out(self, run: str) -> Result | None:
        return self.in_out.get(self._index_in_out[run]) if run in self._index_in_out else None

    def _row_state(self, row: Row, name: str, own: Digests, begun: list[_Begun]) -> RowState:
        changes: list[str] = []
        for found in reversed(begun):
            differences = self._differences(found, row, own)
            is_void = found.trace is not None and self.is_void(found.trace)
            if not (differences or found.is_superseded or is_void):
                return self._as_it_is(found)
            changes = changes or differences
        # The id leaves the version out, so a start that never reached a row takes nothing up.
        fresh = RowState(id_of(self.record.id, name, len(begun)))
        last = begun[-1] if begun else None
        if last and self.if_changed != "rerun":
            if self.if_changed == "stop" and changes and any(found.did_work for found in begun):
                self._outdated += 1
                self._changes |= dict.fromkeys(changes)
                return fresh
            if self._stays(last):
                return self._as_it_is(last, goes_on=True)
            if last.state.finished is None or last.state.finished.status != "completed":
                fresh = fresh._replace(supersedes=last.entry.run)
        self.new_runs.append(RowRun(fresh.run, name, self.today.id, own))
        return fresh

    def _differences(self, found: _Begun, row: Row, own: Digests) -> list[str]:
        then, now = self.record.versions[found.entry.version], self.today
        parts = {**now.parts, **then.parts}
        changed = [name for name in parts if then.parts.get(name) != now.parts.get(name)]
        before, inputs = then.fallbacks | found.entry.inputs, now.fallbacks | own
        names = {**inputs, **before}
        changed += [f"inputs.{name}" for name in names if before.get(name) != inputs.get(name)]
        if found.spent.attachments:
            changed += self._attachments.edited(row.inputs, found.spent.attachments)
        return changed

    def _stays(self, found: _Begun) -> bool:
        """Whether `keep` leaves the row with this run."""
        if found.trace is None or found.trace.damage or self._store.holder(found.entry.run):
            return True
        if found.state.finished and found.state.finished.status == "completed":
            return found.did_work
        if found.state.submitted:  # Only this run can collect what has been paid for.
            return True
        # The changed workflow might never come to a call in doubt, so a person decides it first.
        found.state.reopen_failures()
        return any(waiting.kind == "in_doubt" for waiting in found.state.pending())

    def _as_it_is(self, found: _Begun, goes_on: bool = False) -> RowState:
        run, trace = found.entry.run, found.trace
        if trace is None:
            gone = Result(run=run, status="failed", error=_GONE)
            return RowState(run, self._result_in_out(run) or gone, is_due=False)
        finished, retry = trace.ending, self.retry_failed or goes_on
        recorded = found.state.overrides
        limits = [text for text in limit_overrides(self.plan.overrides) if text not in recorded]
        waits = bool(finished and any(item["kind"] == PROVIDER for item in finished.pending))
        if finished is None or waits:
            is_due = True
        elif finished.status == "stopped":
            may_have_room = finished.met_batch_budget or finished.reason == QUOTA
            is_due = retry or bool(limits) or may_have_room
        else:
            is_due = retry and finished.status not in ("completed", "waiting")
        result, has_tickets = result_so_far(trace, run, UNFINISHED), bool(found.state.submitted)
        return RowState(run, result, is_due, limits, None, waits or has_tickets, has_tickets)


class _NewRowIds:
    """They follow from the rows, so two machines that start one batch at once agree on them."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = set(known)
        self._numbers: dict[str, Iterator[int]] = defaultdict(count)

    def take(self, own: Digests) -> str:
        content = id_of(own)
        names = (id_of(content, number) for number in self._numbers[content])
        return next(name for name in names if name not in self._known)
