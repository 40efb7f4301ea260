"""What the store already holds of each row, and so what is left to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from flowengine.batch.identity import RunIds, limit_overrides
from flowengine.batch.rows import Row
from flowengine.compiler.plan import BUDGETS, Plan
from flowengine.errors import Invalid
from flowengine.runtime.ledger import Spend
from flowengine.runtime.recording import Recording
from flowengine.runtime.run import Result, result_of
from flowengine.runtime.runner import ending_of
from flowengine.text import counted
from flowengine.trace.codec import Trace
from flowengine.trace.events import ModelReply, RunFinished, ToolStarted
from flowengine.trace.store import TraceStore
from flowengine.trace.tally import Tally

IfChanged = Literal["stop", "keep", "rerun"]
UNFINISHED = "The batch ended before this row did. The same command goes on with it."


class Standing(NamedTuple):
    """A row's run, as the store has it."""

    run: str
    result: Result | None = None  # None if it never started
    is_due: bool = True
    spent: Spend = Spend()  # with `earlier`
    earlier: Sequence[str] = ()  # the row's runs under other versions of the workflow
    overrides: Sequence[str] = ()  # limits that it does not know yet


def met_batch_budget(finished: RunFinished) -> bool:
    """A budget of the workflow has a setting that raises it, and the batch's has none."""
    is_outer = finished.cause is None or finished.cause.setting is None
    return finished.status == "stopped" and finished.reason in BUDGETS and is_outer


def result_so_far(trace: Trace, run: str) -> Result:
    if trace.events and isinstance(last := trace.events[-1], RunFinished):
        return result_of(last, run, trace.location)
    tally = Tally()
    tally.history(trace.events)
    cut_off = Result(run=run, status="interrupted", error=UNFINISHED, trace=trace.location)
    return replace(cut_off, turns=tally.turns, usage=tally.usage, cost_usd=tally.cost_usd)


@dataclass
class Survey:
    plan: Plan
    store: TraceStore
    ids: RunIds
    retry_failed: bool
    if_changed: IfChanged
    _outdated: int = field(default=0, init=False)
    _changes: str = field(default="", init=False)

    def standings(self, rows: Sequence[Row]) -> Iterator[Standing]:
        """One a row. Raises Invalid at the end if rows ran under another workflow."""
        for run in self.ids.of(row.inputs for row in rows):
            stored = self.ids.stored(run)
            if run in stored and (trace := self._read(run)):
                standing = self._standing(run, trace)
            else:
                standing = self._from_other_version(stored) or Standing(run)
            earlier, spent = [other for other in stored if other != standing.run], standing.spent
            for trace in filter(None, map(self._read, earlier)):
                spent = spent.plus(Recording(trace.events)[""].spent)
            yield standing._replace(spent=spent, earlier=earlier)
        if self._outdated:
            raise Invalid(
                f"{counted(self._outdated, 'row')} of this batch ran before a change to "
                f"{self._changes}. Nothing ran now. Undo the change, or add one of:\n"
                "  --if-changed keep   those runs stand; only new, failed and stopped rows "
                "start under the change\n"
                "  --if-changed rerun  every row starts over, and its calls and tools run again"
            )

    def _read(self, run: str) -> Trace | None:
        """None for a start that was killed before its first line was whole."""
        try:
            trace = self.store.read(run)
        except Invalid as error:
            if isinstance(error.__context__, FileNotFoundError):
                return None
            raise  # What it spent is unknown, so no budget could be held.
        return trace if trace.events or trace.damage else None

    def _standing(self, run: str, trace: Trace) -> Standing:
        recording, result = Recording(trace.events), result_so_far(trace, run)
        finished = ending_of(trace)
        limits = [t for t in limit_overrides(self.plan.overrides) if t not in recording.overrides]
        if finished is None:
            is_due = True
        elif finished.status == "stopped":
            is_due = self.retry_failed or bool(limits) or met_batch_budget(finished)
        else:
            is_due = self.retry_failed and finished.status not in ("completed", "waiting")
        return Standing(run, result, is_due, recording[""].spent, overrides=limits)

    def _from_other_version(self, runs: Sequence[str]) -> Standing | None:
        if self.if_changed == "rerun":
            return None
        traces = [(run, trace) for run in runs if (trace := self._read(run)) and _did_work(trace)]
        if not traces:
            return None
        run, trace = max(traces, key=lambda found: found[1].events[0].time)
        if self.if_changed == "stop":
            self._outdated += 1
            self._changes = self._changes or self.ids.changes_since(trace.start)
            return None
        last = trace.events[-1]
        if isinstance(last, RunFinished) and last.status in ("failed", "stopped"):
            return self._standing(run, trace) if met_batch_budget(last) else None
        return self._standing(run, trace)


def _did_work(trace: Trace) -> bool:
    """Else starting over repeats nothing, as after a misspelt model."""
    return any(isinstance(event, ModelReply | ToolStarted) for event in trace.events)
