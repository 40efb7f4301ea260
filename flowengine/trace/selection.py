"""Choosing among the stored runs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from posixpath import basename

from flowengine.errors import Invalid
from flowengine.records import record
from flowengine.trace.status import RunSummary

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


@record(frozen=True, kw_only=True)
class Selection:
    """A run must fit every field that is set, and any one of a field's values."""

    statuses: Sequence[str] = ()
    reasons: Sequence[str] = ()
    workflows: Sequence[str] = ()  # names, or paths as the runs were given them
    labels: dict[str, str] = field(default_factory=dict)
    since: str | None = None
    until: str | None = None

    @cached_property
    def names(self) -> set[str]:
        return {name.replace("\\", "/").removeprefix("./") for name in self.workflows}

    def fits(self, run: RunSummary) -> bool:
        wanted = self.names
        return (
            (not self.statuses or run.status in self.statuses)
            and (not self.reasons or run.reason in self.reasons)
            and self.labels.items() <= run.labels.items()
            and not (wanted and wanted.isdisjoint((run.name, run.workflow, basename(run.workflow))))
            and (not self.since or run.started >= self.since)
            and (not self.until or run.started < self.until)
        )

    def of(self, summaries: Iterable[RunSummary]) -> Iterator[RunSummary]:
        """`summaries` come the last started first."""
        for run in summaries:
            if self.since and run.started < self.since:
                return
            if self.fits(run):
                yield run
