"""A run's status, which every view takes from here."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import field
from typing import Literal

from flowengine.records import record
from flowengine.values import Json

#: The label of a served run. Its value is the protocol: `http` or `mcp`.
SERVED = "served"
#: A run with one of these goes on without anybody acting.
ACTIVE = ("queued", "running")
#: The statuses that a run can have while it is cut off.
BY_HOLDER = (*ACTIVE, "unfinished", "interrupted")

#: What has a run in hand: the process that writes it, or the workers' queue.
Holder = Literal["process", "queue", None]


def is_cut_off(status: str | None, reason: str | None) -> bool:
    """Whether a run has no end, or one that only says that its process has left."""
    return status is None or (status, reason) == ("interrupted", None)


def status_of(
    status: str | None,
    reason: str | None,
    labels: Mapping[str, str],
    has_begun: bool,
    holder: Callable[[], Holder],
) -> str:
    """`status` and `reason` are those of the last event, if that is `run_finished`."""
    if status and not is_cut_off(status, reason):
        return status
    held_by = holder()
    if held_by == "process" and status is None:
        return "running"
    # An HTTP server takes its runs up again after a restart.
    if held_by == "queue" or labels.get(SERVED) == "http" or (SERVED in labels and not has_begun):
        return "queued"
    return status or "unfinished"


@record()
class RunSummary:
    """A run as its first and last events describe it."""

    run: str
    name: str = ""
    workflow: str = ""
    started: str = ""
    updated: str = ""
    status: str = "damaged"
    reason: str | None = None
    turns: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        """Whether its status is that of its last event, whoever holds the run."""
        return self.status not in BY_HOLDER or self.reason is not None


def summarize(
    run: str, started: str, ends: Callable[[], tuple[Json, Json]], holder: Callable[[], Holder]
) -> RunSummary:
    """`ends` reads the first and the last event. It builds no event, so a listing stays quick."""
    summary = RunSummary(run, started=started, updated=started)
    with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
        first, last = ends()
        summary.name, summary.workflow = str(first["name"]), str(first["workflow"])
        summary.labels, summary.updated = dict(first.get("labels", {})), str(last["time"])
        status = None
        if "turns" in last:
            status, cost, reason = str(last["status"]), last["cost_usd"], last.get("reason")
            summary.turns = int(last["turns"])
            summary.total_tokens = int(last["usage"]["total_tokens"])
            summary.cost_usd = None if cost is None else float(cost)
            summary.reason = None if reason is None else str(reason)
        has_begun = last["time"] != first["time"]
        summary.status = status_of(status, summary.reason, summary.labels, has_begun, holder)
    return summary
