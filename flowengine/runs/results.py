"""How a run stands, as its caller is told."""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from flowengine.errors import Invalid
from flowengine.trace.events import RunFinished, RunStatus
from flowengine.trace.tally import Tally
from flowengine.values import Json
from flowengine.views.advice import with_advice
from flowengine.views.program import Given

Output = TypeVar("Output", covariant=True, default=Any)

EXIT_CODES: dict[str, int] = {
    "completed": 0,
    "failed": 1,
    "invalid": 2,
    "stopped": 3,
    "waiting": 4,
    "diverged": 5,
    "interrupted": 130,
}


@dataclass(frozen=True, kw_only=True)
class Result(Generic[Output]):
    """How a run ended: the fields of `--json`."""

    run: str | None = None
    status: RunStatus
    reason: str | None = None
    output: Output = None  # type: ignore[assignment]
    error: str | None = None
    pending: list[Json] = field(default_factory=list)
    citations: list[Json] = field(default_factory=list)
    models: dict[str, int] = field(default_factory=dict)
    turns: int = 0
    usage: dict[str, int] = field(default_factory=lambda: Tally().usage)
    cost_usd: float | None = 0.0
    cache_saved_usd: float | None = None
    trace: str | None = None


def result_of(
    finished: RunFinished, run: str, trace: str, reference: str | None, given: Given | None = None
) -> Result:
    """`reference` names the run in the advice to its operator. With None there is no advice."""
    shared = ("status", "reason", "output", "pending", "citations", "turns", "usage", "cost_usd")
    fields = {name: getattr(finished, name) for name in (*shared, "models", "cache_saved_usd")}
    error = with_advice(finished, reference, given or Given()) if reference else finished.error
    return Result(run=run, trace=trace, error=error, **fields)


def invalid_result(error: Invalid) -> Result:
    return Result(status="invalid", error=str(error))
