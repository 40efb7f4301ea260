"""Runs as the rows of a table."""

from collections.abc import Iterable

from flowengine.trace.status import RunSummary
from flowengine.views import wording
from flowengine.views.styled import Line, Span, table


def run_table(runs: Iterable[RunSummary], width: int | None) -> list[Line]:
    head = ("run", "started?", "workflow~", "status~", ">turns?", ">tokens?", ">cost")
    return table(head, map(_row, runs), width)


def _row(run: RunSummary) -> list[Span]:
    has_ended = run.turns is not None and run.total_tokens is not None
    used = ["", "", ""]
    if has_ended:
        used = [f"{run.turns:,}", f"{run.total_tokens:,}", wording.cost(run.cost_usd)]
    return [
        (run.run, "bold"),
        (wording.local_time(run.started)[:16], "dim"),
        (run.name, ""),
        wording.outcome(run.status, run.reason),
        *((figure, "") for figure in used),
    ]
