"""Runs as the rows of a table."""

from collections.abc import Iterable

from flowengine.trace.status import RunSummary
from flowengine.views import wording
from flowengine.views.styled import Line, Span, plain, table


def run_table(runs: Iterable[RunSummary], width: int | None) -> list[Line]:
    head = ("run", "started?", "workflow~", "status~", ">turns?", ">tokens?", ">cost")
    return table(head, map(_row, runs), width)


def _row(run: RunSummary) -> list[Span]:
    used = plain("", "", "")
    if run.turns is not None and run.total_tokens is not None:
        used = plain(f"{run.turns:,}", f"{run.total_tokens:,}", wording.cost(run.cost_usd))
    started, outcome = wording.local_time(run.started)[:16], wording.outcome(run.status, run.reason)
    return [(run.run, "bold"), (started, "dim"), (run.name, ""), outcome, *used]
