"""The list of runs, and its totals. Every function blocks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from flowengine.serving.access import Caller
from flowengine.serving.archive import Archive
from flowengine.serving.console.index import Row, RunIndex
from flowengine.trace.selection import Selection
from flowengine.values import Json


class Filters(NamedTuple):
    search: str
    status: str
    workflow: str
    since: str


def _fitting(rows: Iterable[Row], filters: Filters, caller: Caller) -> Iterator[Row]:
    """Whatever their status."""
    words, may_read = filters.search.casefold().split(), "read" in caller.may
    scope = caller.scope("read").items()
    return (
        row
        for row in rows
        if scope <= row.summary.labels.items()
        and filters.workflow in ("", row.summary.name)
        and row.summary.started >= filters.since
        and (not words or row.matches(words, may_read))
    )


def newest(archive: Archive, index: RunIndex, filters: Filters, caller: Caller, limit: int) -> Json:
    rows: Iterable[Row]
    if filters.search:
        rows = (row for row in index.rows() if filters.status in ("", row.summary.status))
    else:  # It does not wait for the index, which reads every run the first time.
        selection = Selection(
            statuses=[filters.status] if filters.status else [],
            workflows=[filters.workflow] if filters.workflow else [],
            labels=archive.labels | caller.scope("read"),
            since=filters.since,
        )
        rows = map(index.row, filter(archive.shows, archive.store.select(selection)))
    found = list(islice(_fitting(rows, filters, caller), limit + 1))
    shown = [row.shown("read" in caller.may) for row in found[:limit]]
    return {"runs": shown, "hasMore": len(found) > limit}


def totals(index: RunIndex, filters: Filters, caller: Caller) -> Json:
    reached = list(_fitting(index.rows(), Filters("", "", "", ""), caller))
    rows = list(_fitting(reached, filters, caller))
    costs = [row.cost for row in rows if filters.status in ("", row.summary.status)]
    return {
        "runs": len(costs),
        "cost": sum(filter(None, costs)),
        "unpriced": costs.count(None),
        "statuses": Counter(row.summary.status for row in rows),
        "workflows": sorted({row.summary.name for row in reached} - {""}),
    }
