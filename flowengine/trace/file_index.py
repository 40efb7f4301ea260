"""What a long-lived process remembers of trace files, to choose among thousands quickly.

Any process may change a run, so a file's size and time are checked before its status is believed.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from flowengine.trace.selection import Selection
from flowengine.trace.status import RunSummary

_MAX_KINDS = 1000


class _Seen(NamedTuple):
    started: str
    kind: RunSummary | None = None  # its name, labels and status, which many runs share
    stamp: int | None = None  # of its file, if the status holds until that changes


class FileIndex:
    def __init__(
        self,
        folder: str,
        started: Callable[[str], str],
        summarize: Callable[[str, str], RunSummary],
    ) -> None:
        self._folder, self._started, self._summarize = folder, started, summarize
        self._seen: dict[str, _Seen] = {}
        self._kinds: dict[object, RunSummary] = {}
        self._changing = threading.Lock()

    def select(
        self, runs: Iterable[str], selection: Selection, before: str | None
    ) -> Iterator[RunSummary]:
        by_kind = replace(selection, since=None, until=None)
        by_opening = replace(by_kind, statuses=(), reasons=())
        end = (self._started(before), before) if before else None
        for started, run in self._newest_first(runs):
            if selection.since and started < selection.since:
                return
            if (end and (started, run) >= end) or (selection.until and started >= selection.until):
                continue
            _, kind, stamp = self._seen.get(run) or _Seen(started)
            with suppress(FileNotFoundError):
                is_other = kind and not by_kind.fits(kind)
                if kind and is_other and (not by_opening.fits(kind) or stamp == self._stamp(run)):
                    continue
                if selection.fits(summary := self.look_at(run)):
                    yield summary

    def look_at(self, run: str) -> RunSummary:
        stamp = self._stamp(run)  # First, so that a change meanwhile is noticed later.
        found = self._summarize(run, self._started(run))
        traits = found.name, found.workflow, found.status, found.reason, repr(found.labels)
        kind = RunSummary("", found.name, found.workflow, status=found.status, reason=found.reason)
        kind.labels = found.labels
        with self._changing:
            if len(self._kinds) > _MAX_KINDS:
                self._kinds.clear()
            if found.status != "damaged":  # Its first line may be on its way.
                kind = self._kinds.setdefault(traits, kind)
                self._seen[run] = _Seen(found.started, kind, stamp if found.has_ended else None)
        return found

    def _stamp(self, run: str) -> int:
        file = os.stat(f"{self._folder}/{run}/trace.jsonl")
        return hash((file.st_size, file.st_mtime_ns))

    def _newest_first(self, runs: Iterable[str]) -> list[tuple[str, str]]:
        present = set(runs)
        with self._changing:
            for run in self._seen.keys() - present:
                del self._seen[run]
            unseen = present - self._seen.keys()
        new = {run: _Seen(started) for run in unseen if (started := self._started(run))}
        with self._changing:
            self._seen |= new
            return sorted(((seen.started, run) for run, seen in self._seen.items()), reverse=True)
