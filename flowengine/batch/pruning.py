"""Deleting the runs that no person, server, fork or batch needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from flowengine.batch.survey import read_if_begun, spent_by
from flowengine.runs.stored import first_event_of
from flowengine.trace.batches import BatchRecord
from flowengine.trace.selection import Selection
from flowengine.trace.state import RunState
from flowengine.trace.status import RunSummary
from flowengine.trace.store import RunBusy, TraceStore


@dataclass
class Pruned:
    deleted: list[RunSummary] = field(default_factory=list)
    spared: dict[str, str] = field(default_factory=dict)  # why, by the run


def prune(
    store: TraceStore, selection: Selection, *, idle_since: str | None, keep: int, dry_run: bool
) -> Pruned:
    """A run that is still needed is deleted only where the selection names its status or batch."""
    runs, pruned = list(store.summaries()), Pruned()
    chosen = list(selection.of(runs))[keep:]
    due = {run.run for run in chosen if idle_since is None or run.updated < idle_since}
    if not due:
        return pruned
    unfinished = _unfinished_batches(store, runs) - {selection.labels.get("batch")}
    needed: set[str | None] = set()
    doomed = []
    for run in runs:  # A fork comes before its source.
        if run.run not in due:
            pass
        elif run.status == "running":
            pruned.spared[run.run] = "running"
        elif run.labels.get("batch") in unfinished:
            pruned.spared[run.run] = "batch"
        elif run.status in ("waiting", "queued") and run.status not in selection.statuses:
            pruned.spared[run.run] = run.status
        elif run.run in needed:
            pruned.spared[run.run] = "forked"
        else:
            doomed.append(run)
            continue
        if run.status != "completed":
            # Resumed without its source, a fork would repeat the calls that it has yet to reuse.
            needed.add(_forked_from(store, run.run))
    if dry_run:
        pruned.deleted = doomed
        return pruned
    _note_spending(store, doomed)
    needed.clear()
    for run in doomed:
        try:
            if run.run not in needed:
                store.delete(run.run)
                pruned.deleted.append(run)
                continue
            pruned.spared[run.run] = "forked"
        except RunBusy:  # It was resumed meanwhile.
            pruned.spared[run.run] = "running"
        needed.add(_forked_from(store, run.run))
    return pruned


def _forked_from(store: TraceStore, run: str) -> str | None:
    started = first_event_of(store, run)
    return started.forked_from if started else None


def _unfinished_batches(store: TraceStore, runs: Sequence[RunSummary]) -> set[str]:
    """The labels of those with a row that has not completed."""
    statuses: dict[str, set[str]] = {}
    for run in runs:
        if "batch" in run.labels:
            statuses.setdefault(run.labels["batch"], set()).add(run.status)
    unfinished = set()
    for batch, found in statuses.items():
        state = BatchRecord(store, batch).state  # A format 1 batch may have none.
        if not (state.is_finished if state else found == {"completed"}):
            unfinished.add(batch)
    return unfinished


def _note_spending(store: TraceStore, runs: Sequence[RunSummary]) -> None:
    """Keep in each batch's record what these runs have spent, before their traces go."""
    rows: dict[str, list[str]] = {}
    for run in runs:
        if "batch" in run.labels:
            rows.setdefault(run.labels["batch"], []).append(run.run)
    for batch, ids in rows.items():
        if (record := BatchRecord(store, batch)).runs:
            traces = ((run, read_if_begun(store, run)) for run in ids)
            record.write(spent_by(run, t, RunState(t.events)) for run, t in traces if t)
