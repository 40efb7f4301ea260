"""What waits for a person, and what people have decided. Every function blocks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import nlargest
from itertools import chain, islice
from typing import NamedTuple

from flowengine.errors import Invalid
from flowengine.serving.console import transcript
from flowengine.serving.console.forms import argument_fields, type_of
from flowengine.serving.console.index import Row
from flowengine.serving.errors import RequestError
from flowengine.text import one_line
from flowengine.trace.codec import Trace
from flowengine.trace.events import KIND_OF, Decided, Event, Waiting
from flowengine.trace.state import RunState
from flowengine.trace.status import ACTIVE
from flowengine.trace.store import TraceStore
from flowengine.values import Json, as_text
from flowengine.views.page.content import as_written, shown
from flowengine.views.tree import Tree

_RUNS_SEARCHED = 1000  # for decisions
_ENTRIES_AROUND = 40


class _Wait(NamedTuple):
    asked: Waiting
    decided: Decided | None


def _waits(events: Sequence[Event]) -> list[_Wait]:
    waits: list[_Wait] = []
    undecided: dict[tuple[str, str], int] = {}
    for event in events:
        if isinstance(event, Waiting):
            undecided[event.at, event.kind] = len(waits)
            waits.append(_Wait(event, None))
        elif isinstance(event, Decided):
            index = undecided.pop((event.at, KIND_OF[event.verdict]), None)
            if index is not None:
                waits[index] = _Wait(waits[index].asked, event)
    return waits


def _item(run: str, workflow: str, asked: Waiting, decided: Decided | None) -> Json:
    arguments = (
        f"{name}: {as_text(value)[:100]}" for name, value in (asked.arguments or {}).items()
    )
    return {
        "run": run,
        "workflow": workflow,
        "at": asked.at,
        "seq": asked.seq,
        "kind": asked.kind,
        "since": asked.time,
        "tool": asked.tool,
        "question": asked.question and one_line(asked.question, 200),
        "brief": one_line(", ".join(arguments), 200),
        "decision": decided and transcript.decision_data(decided),
    }


def _listed(row: Row, asked: Waiting, decided: Decided | None) -> Json:
    item = _item(row.summary.run, row.summary.name, asked, decided)
    return item | {"about": row.about(may_read=True)}


def _open_items(store: TraceStore, row: Row) -> list[Json]:
    run = row.summary
    if row.open_items is None:
        with suppress(Invalid):  # It was pruned just now.
            asked = RunState(store.read(run.run).events).waiting_now()
            row.open_items = [_listed(row, each, None) for each in asked]
    return row.open_items or []


def _decided_items(store: TraceStore, row: Row) -> list[Json]:
    run = row.summary
    if row.decided_items is None:
        with suppress(Invalid):
            has_any = any(b'"type":"decided"' in line for line in store.lines(run.run))
            waits = _waits(store.read(run.run).events) if has_any else []
            row.decided_items = [_listed(row, *wait) for wait in waits if wait.decided]
    return row.decided_items or []


def waiting(store: TraceStore, rows: Sequence[Row], limit: int) -> list[Json]:
    """Those of the oldest runs, the longest wait first. `rows` come the last started first."""
    items = chain.from_iterable(_open_items(store, row) for row in reversed(rows) if row.waits)
    return sorted(islice(items, limit), key=lambda item: item["since"])


def decided(store: TraceStore, rows: Sequence[Row], limit: int) -> list[Json]:
    """The last first, among the runs that changed last."""
    recent = nlargest(_RUNS_SEARCHED, rows, key=lambda row: row.summary.updated)
    items: Iterator[Json] = chain.from_iterable(_decided_items(store, row) for row in recent)
    return nlargest(limit, items, key=lambda item: item["decision"]["time"])


def _chosen(trace: Trace, open_now: Sequence[Waiting], at: str, seq: int | None) -> _Wait:
    """With no `seq`, one that is open if there is any, and else the last."""
    waits = [wait for wait in _waits(trace.events) if at in ("", wait.asked.at)]
    if seq is not None:
        waits = [wait for wait in waits if wait.asked.seq == seq]
    if not waits:
        raise RequestError("not_found", "This run has asked a person nothing there.")
    still_open = {asked.seq for asked in open_now}
    return next((wait for wait in waits if wait.asked.seq in still_open), waits[-1])


def _context(trace: Trace, at: str) -> Json:
    tree = Tree(trace.events)
    tree.settle(trace.status)
    node = tree.nodes[at]
    agent = transcript.agent_of(node)
    entries = transcript.conversation(trace.events, tree, agent) if agent else []
    if agent is None or node.kind != "call":
        entries += transcript.steps_before(node)
    place = next((n for n, entry in enumerate(entries) if entry["id"] == at), len(entries))
    first = max(0, place - _ENTRIES_AROUND)
    around = entries[first : place + _ENTRIES_AROUND]
    marked = [entry | {"isAsked": entry["id"] == at} for entry in around]
    return {"conversation": marked, "leftOut": first, "inputs": shown(trace.start.inputs or None)}


def wait_data(run: str, trace: Trace, at: str, seq: int | None) -> Json:
    """Raises RequestError."""
    state = RunState(trace.events)
    is_going = trace.status in ("waiting", *ACTIVE) and "test" not in trace.start.labels
    open_now = state.waiting_now() if is_going else []
    asked, decision = _chosen(trace, open_now, at, seq)
    arguments, takes = asked.arguments or {}, state.parts.get(asked.takes or "")
    pinned = takes["pinned"] if takes else ()
    return {
        **_item(run, trace.start.name, asked, decision),
        **_context(trace, asked.at),
        "status": trace.status,
        "reason": trace.ending and trace.ending.reason,
        "isOpen": any(each.seq == asked.seq for each in open_now),
        "question": asked.question,
        "choices": asked.choices,
        "arguments": [
            {"name": name, "type": type_of(value), "value": as_written(value)}
            | {"isPinned": name in pinned}
            for name, value in arguments.items()
        ],
        "fields": argument_fields(arguments, takes) if takes else [],
    }
