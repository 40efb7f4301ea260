"""The runs of a store, a page at a time. It is quick among many thousands, and never stale."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from flowengine.errors import Invalid
from flowengine.runs import stored
from flowengine.trace.selection import Selection
from flowengine.trace.status import RunSummary
from flowengine.trace.store import TraceStore
from flowengine.values import Json


class Listing:
    """Every method blocks, and raises Invalid. `before` is the id of a run."""

    def __init__(self, store: TraceStore) -> None:
        self._store = store

    def summaries(self, selection: Selection, before: str | None = None) -> Iterator[RunSummary]:
        """The last started first."""
        return self._store.select(selection, before)

    def statuses(
        self, selection: Selection, before: str | None = None
    ) -> Iterator[tuple[RunSummary, Json]]:
        """Each with its `stored.status`. A run that cannot be read is left out."""
        for summary in self.summaries(selection, before):
            status = None
            with suppress(Invalid):
                status = stored.listed_status(self._store, summary.run)
            if status and (not selection.statuses or status["status"] in selection.statuses):
                yield summary, status

    def page(
        self, selection: Selection, limit: int, before: str | None = None
    ) -> list[tuple[RunSummary, Json]]:
        return list(islice(self.statuses(selection, before), limit))
