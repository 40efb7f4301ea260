"""The ways in which work ends, other than by completing."""

from collections.abc import Sequence
from typing import Any, Literal

from flowengine.compiler.plan import BUDGETS, Limit
from flowengine.spec.source import Place
from flowengine.trace.events import PROVIDER, Cause, is_batch_budget, is_within
from flowengine.values import Json

Status = Literal["failed", "stopped", "waiting", "cancelled", "diverged"]
#: The `reason` of a run that a quota has stopped or wrapped up.
QUOTA = "quota"
OUT_OF_BUDGET = (*BUDGETS, QUOTA)


class Halt(Exception):
    def __init__(
        self,
        status: Status,
        message: str | None = None,
        cause: Cause | None = None,
        *,
        reason: str | None = None,
        output: Any = None,
        pending: Sequence[Json] = (),
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.cause = status, message, cause
        self.reason, self.output, self.pending = reason, output, list(pending)
        self.is_worth_a_retry = status == "failed"

    @property
    def halts(self) -> bool:
        """Whether the work around it should start nothing new."""
        return self.status in ("failed", "stopped", "diverged")

    @property
    def is_from_outside(self) -> bool:
        """Whether a quota or a batch's budget ran out."""
        return self.reason == QUOTA or is_batch_budget(self.reason, self.cause)

    def belongs_to(self, step: str) -> bool:
        """Whether it is a failure or a limit of this step, or of one inside it."""
        return self.cause is not None and is_within(self.cause.owner, step)


def failure(
    message: str, step: str, place: Place, call: str | None = None, *, external: bool = False
) -> Halt:
    cause = Cause(at=call or step, owner=step, place=str(place), call=call, external=external)
    return Halt("failed", message, cause)


def limit_reached(
    key: str, limit: Limit, message: str, at: str, owner: str, enough: float = 0
) -> Halt:
    """It suggests twice the limit, or else `enough`. A default has no place."""
    is_number = isinstance(limit.value, int | float)
    doubled = f"{max(limit.value * 2, enough):.12g}" if is_number else None
    cause = Cause(
        at=at,
        owner=owner,
        place=str(limit.place) if limit.place else None,
        setting=f"{limit.setting}={doubled}" if doubled and limit.setting else None,
        limit=limit.value,
        external=key in (*OUT_OF_BUDGET, "timeout"),
    )
    return Halt("stopped", message, cause, reason=key)


def combined(halts: Sequence[Halt]) -> Halt:
    """The one halt for several that came about side by side."""
    for statuses in (("diverged",), ("failed", "stopped"), ("cancelled",)):
        for halt in halts:
            if halt.status in statuses:
                return halt
    return waiting([item for halt in halts for item in halt.pending])


def waiting(pending: Sequence[Json]) -> Halt:
    kinds = {item["kind"] for item in pending}
    in_order = ("in_doubt", "approval", "question", PROVIDER)
    reason = next((kind for kind in in_order if kind in kinds), None)
    return Halt("waiting", reason=reason, pending=pending)
