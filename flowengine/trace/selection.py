"""Choosing among the stored runs, and deleting those that nothing needs."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from flowengine.errors import Invalid
from flowengine.trace.store import RunBusy, RunSummary, TraceStore

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(text: str, option: str) -> str:
    """An age or a local date and time, as a timestamp that sorts with those of events."""
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            found = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        else:
            found = datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise Invalid(
            f"{option} takes an age such as 90m, 12h, 7d or 2w, or a date such as 2026-03-01 "
            f"or 2026-03-01T14:30, and `{text}` is neither."
        ) from None
    return found.isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A run must fit every field that is set, and any one of a field's values."""

    statuses: Sequence[str] = ()
    reasons: Sequence[str] = ()
    workflows: Sequence[str] = ()  # names, or paths as the runs were given them
    labels: dict[str, str] = field(default_factory=dict)
    since: str | None = None
    until: str | None = None

    def of(self, summaries: Iterable[RunSummary]) -> Iterator[RunSummary]:
        """`summaries` come the last started first."""
        wanted = {name.replace("\\", "/").removeprefix("./") for name in self.workflows}
        for run in summaries:
            if self.since and run.started < self.since:
                return
            if (
                (not self.statuses or run.status in self.statuses)
                and (not self.reasons or run.reason in self.reasons)
                and (not wanted or wanted & {run.name, run.workflow, run.workflow.split("/")[-1]})
                and (not self.until or run.started < self.until)
                and self.labels.items() <= run.labels.items()
            ):
                yield run


@dataclass
class Pruned:
    deleted: list[RunSummary] = field(default_factory=list)
    spared: dict[str, str] = field(default_factory=dict)  # why, by the run


def prune(
    store: TraceStore, selection: Selection, *, idle_since: str | None, keep: int, dry_run: bool
) -> Pruned:
    """A waiting or queued run is deleted only where the selection names that status."""
    runs, pruned = list(store.summaries()), Pruned()
    chosen = list(selection.of(runs))[keep:]
    due = {run.run for run in chosen if idle_since is None or run.updated < idle_since}
    needed: set[str | None] = set()
    for run in runs if due else ():  # A fork comes before its source.
        if run.run not in due:
            pass
        elif run.status == "running":
            pruned.spared[run.run] = "running"
        elif run.status == "waiting" and "waiting" not in selection.statuses:
            pruned.spared[run.run] = "waiting"
        elif run.is_owed and run.status not in selection.statuses:
            pruned.spared[run.run] = "queued"
        elif run.run in needed:
            pruned.spared[run.run] = "forked"
        else:
            try:
                if not dry_run:
                    store.delete(run.run)
                pruned.deleted.append(run)
                continue
            except RunBusy:
                pruned.spared[run.run] = "running"
        if run.status != "completed":
            # Resumed without its source, a fork would repeat the calls that it has yet to reuse.
            needed.add(_forked_from(store, run.run))
    return pruned


def _forked_from(store: TraceStore, run: str) -> str | None:
    with suppress(ValueError, KeyError, TypeError, StopIteration):
        return str(json.loads(next(store.lines(run)))["forked_from"])
    return None
