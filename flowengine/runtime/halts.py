"""The ways in which work ends, other than by completing."""

from collections.abc import Sequence
from typing import Any, Literal

from flowengine.compiler.plan import Limit
from flowengine.spec.source import Place
from flowengine.trace.events import Cause, is_within
from flowengine.values import Json

Status = Literal["failed", "stopped", "waiting", "cancelled", "diverged"]


class Ending(Exception):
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

    def belongs_to(self, step: str) -> bool:
        """Whether it is a failure or a limit of this step, or of one inside it."""
        return self.cause is not None and is_within(self.cause.owner, step)


def failure(
    message: str, step: str, place: Place, call: str | None = None, *, external: bool = False
) -> Ending:
    cause = Cause(at=call or step, owner=step, place=str(place), call=call, external=external)
    return Ending("failed", message, cause)


def limit_reached(
    key: str, limit: Limit, message: str, at: str, owner: str, place: Place, enough: float = 0
) -> Ending:
    """`place` stands in for that of a default. It suggests twice the limit, or else `enough`."""
    doubled = (
        f"{max(limit.value * 2, enough):.12g}" if isinstance(limit.value, int | float) else None
    )
    cause = Cause(
        at=at,
        owner=owner,
        place=str(limit.place or place),
        setting=f"{limit.setting}={doubled}" if doubled and limit.setting else None,
        limit=limit.value,
        external=key in ("token_budget", "cost_budget", "timeout"),
    )
    return Ending("stopped", message, cause, reason=key)


def combined(endings: Sequence[Ending]) -> Ending:
    """The one ending for several that came about side by side."""
    for statuses in (("diverged",), ("failed", "stopped"), ("cancelled",)):
        for ending in endings:
            if ending.status in statuses:
                return ending
    return waiting([item for ending in endings for item in ending.pending])


def waiting(pending: Sequence[Json]) -> Ending:
    kinds = {item["kind"] for item in pending}
    reason = next((kind for kind in ("in_doubt", "approval", "question") if kind in kinds), None)
    return Ending("waiting", reason=reason, pending=pending)
