"""Finding the record of the batch that an OUT names."""

import json
from collections.abc import Collection

from flowengine.batch.identity import digests_of, id_of, version_of
from flowengine.batch.out import Out
from flowengine.errors import Invalid
from flowengine.runs.forking import directory_of
from flowengine.runs.stored import first_event_of
from flowengine.spec.source import seen_from
from flowengine.trace.batches import BatchRecord, Line, Moved, RowRun
from flowengine.trace.store import TraceStore
from flowengine.values import digest

#: In format 1, a run's id began with its batch's id and went on with its row's.
_BATCH_DIGITS, _ROW_DIGITS = 8, 18


def open_record(store: TraceStore, out: Out, workflow: str, in_out: Collection[str]) -> BatchRecord:
    """`in_out` are the runs whose results OUT holds. Raises Invalid if they are another store's."""
    place, begun = seen_from(store.home, out.path), out.unfinished_batch()
    record = BatchRecord(store, begun or id_of(place))
    if not record.runs:
        # OUT has moved, or a release that kept no record wrote it.
        starts = (first_event_of(store, run) for run in in_out)
        labels = (started.labels.get("batch") for started in starts if started)
        by_name = digest(json.dumps([place, workflow]).encode())[:_BATCH_DIGITS]
        earlier = BatchRecord(store, next(filter(None, labels), by_name))
        if earlier.runs:
            record = earlier
        elif len(earlier.id) == _BATCH_DIGITS:
            _adopt(record, earlier, out)
    if begun and record.state is None:
        raise _elsewhere(store, out, "A batch was cut off before it wrote", str(out.marker))
    if not record.runs.keys() >= set(in_out):
        raise _elsewhere(store, out, "There are results in", out.name)
    return record


def _elsewhere(store: TraceStore, out: Out, opening: str, obstacle: str) -> Invalid:
    return Invalid(
        f"{opening} {out.name}, and {store} has no record of its runs, so their rows could run "
        "twice. Nothing ran now. Use the folder and the FLOW_HOME or FLOW_DATABASE_URL that the "
        f"batch began with. To run every row afresh, name another OUT, or delete {obstacle}."
    )


def _adopt(record: BatchRecord, earlier: BatchRecord, out: Out) -> None:
    """Write the record of a format 1 batch from its traces."""
    store = record.store
    starts = [started for run in store.ids(earlier.id) if (started := first_event_of(store, run))]
    lines: dict[str, Line] = {}
    for started in sorted(starts, key=lambda event: event.time):
        if started.labels.get("batch") != earlier.id:
            continue
        folder = directory_of(started, store)
        files = {seen_from(out.path.parent, folder / n): t for n, t in started.sources.items()}
        defaults = {name: started.inputs[name] for name in started.defaulted}
        own = {name: value for name, value in started.inputs.items() if name not in defaults}
        version = version_of(files, started.model, started.overrides, started.env, defaults)
        lines[version.id] = version
        row = started.run[:_ROW_DIGITS]
        lines[started.run] = RowRun(started.run, row, version.id, digests_of(own))
    if lines:
        record.write(lines.values())
        earlier.write([Moved(record.id)])
