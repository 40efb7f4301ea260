"""What the console remembers of each run, to search and add up thousands. Every method blocks."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from flowengine.errors import Invalid
from flowengine.runs import stored
from flowengine.serving.archive import Archive
from flowengine.text import one_line
from flowengine.trace.events import for_people
from flowengine.trace.status import ACTIVE, RunSummary
from flowengine.values import Json, as_text

_MAX_SEARCHED, _MAX_SHOWN = 2000, 160  # characters
_MAX_AGE_SECONDS = 2.0


@dataclass(slots=True, kw_only=True)
class Row:
    summary: RunSummary
    message: str  # the first
    inputs: str
    turns: int | None
    tokens: int | None
    cost: float | None
    waits: int = 0
    #: For the inbox, which reads them from the whole trace when they are first needed.
    open_items: list[Json] | None = None
    decided_items: list[Json] | None = None

    def matches(self, words: list[str], may_read: bool) -> bool:
        run = self.summary
        texts = [run.run, run.name, run.reason or "", self.message]
        if may_read:
            texts += [self.inputs, *(f"{name}={value}" for name, value in run.labels.items())]
        text = " ".join(texts).casefold()
        return all(word in text for word in words)

    def about(self, may_read: bool) -> str:
        parts = self.message, self.inputs if may_read else ""
        return one_line(" · ".join(filter(None, parts)), _MAX_SHOWN)

    def shown(self, may_read: bool) -> Json:
        run = self.summary
        return {
            "run": run.run,
            "workflow": run.name or "Unknown workflow",
            "status": run.status,
            "reason": run.reason,
            "started": run.started,
            "about": self.about(may_read),
            "turns": self.turns,
            "tokens": self.tokens,
            "cost": self.cost,
        }


class RunIndex:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._store = archive, archive.store
        self._known: dict[str, tuple[object, Row | None]] = {}  # None: not the archive's to show
        self._newest_first: list[Row] = []
        self._fresh_until = 0.0
        self._refreshing = threading.Lock()

    def rows(self) -> list[Row]:
        """The last started first. In a large store they are up to two seconds old."""
        with self._refreshing:
            if (began := time.monotonic()) >= self._fresh_until:
                self._known = {
                    run: self._current(run, version)
                    for run, version in self._store.versions().items()
                }
                rows = (row for _, row in self._known.values() if row)
                self._newest_first = sorted(rows, key=lambda row: row.summary.started, reverse=True)
                # However many browsers ask, this takes a small share of the server's time.
                now = time.monotonic()
                self._fresh_until = now + min(10 * (now - began), _MAX_AGE_SECONDS)
            return self._newest_first

    def _current(self, run: str, version: object) -> tuple[object, Row | None]:
        seen, row = known = self._known.get(run, (None, None))
        # A process can die, or take a run up, without writing to it.
        if seen == version and not (row and row.summary.status in ACTIVE):
            return known
        with suppress(Invalid):  # It was pruned just now.
            summary = self._store.summary(run)
            return version, self.row(summary) if self._archive.shows(summary) else None
        return None, None

    def row(self, summary: RunSummary) -> Row:
        run, row = summary.run, self._known.get(summary.run, (None, None))[1]
        if row and (row.summary.updated, row.summary.status) == (summary.updated, summary.status):
            return row
        row = Row(
            summary=summary,
            message="",
            inputs="",
            turns=summary.turns,
            tokens=summary.total_tokens,
            cost=summary.cost_usd,
        )
        # A damaged run is listed with what can be read of it.
        with suppress(Invalid, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            first, *rest = map(json.loads, islice(self._store.lines(run), 2))
            summary.started = summary.started or first["time"]
            row.inputs = _inputs_text(first)
            if rest and rest[0]["type"] == "message_queued":
                row.message = rest[0]["text"][:_MAX_SEARCHED]
            if summary.turns is None or summary.status == "waiting":
                status = stored.listed_status(self._store, run)
                row.turns, row.cost = status["turns"], status["cost_usd"]
                row.tokens = status["usage"]["total_tokens"]
                is_open = summary.status in ("waiting", *ACTIVE) and "test" not in summary.labels
                row.waits = len(for_people(status["pending"])) if is_open else 0
        return row


def _inputs_text(started: Json) -> str:
    """Those that were given come first, and no long one crowds the others out."""
    inputs, defaulted = started["inputs"], started.get("defaulted", ())
    names = sorted((n for n in inputs if inputs[n] is not None), key=defaulted.__contains__)
    room = _MAX_SEARCHED // max(1, len(names))
    return " · ".join(f"{name}: {as_text(inputs[name])[:room]}" for name in names)
