"""What a run has used, added up from its events."""

from typing import Any

from flowengine.trace.events import COUNTERS, Event, ModelFailed, ModelReply, RunFinished, RunStatus
from flowengine.trace.journal import Observer
from flowengine.values import Json


def total_tokens(usage: dict[str, int]) -> int:
    return sum(usage.get(counter, 0) for counter in COUNTERS)


class Tally(Observer):
    """Counts what servers reported. A reused reply is a turn that costs nothing."""

    def __init__(self) -> None:
        self.turns = 0
        self._counters = dict.fromkeys(COUNTERS, 0)
        self._cost: float | None = 0.0

    def event(self, event: Event) -> None:
        if isinstance(event, ModelReply):
            self.turns += 1
            if event.reused:
                return
        elif not isinstance(event, ModelFailed):
            return
        for counter in COUNTERS:
            self._counters[counter] += event.usage.get(counter, 0)
        if self._cost is not None:
            self._cost = None if event.cost_usd is None else self._cost + event.cost_usd

    def finished(self, status: RunStatus, **fields: Any) -> RunFinished:
        """The ending of a run that has used this much."""
        used: Json = {"turns": self.turns, "usage": self.usage, "cost_usd": self.cost_usd}
        return RunFinished(status=status, **used, **fields)

    @property
    def usage(self) -> dict[str, int]:
        return {**self._counters, "total_tokens": total_tokens(self._counters)}

    @property
    def cost_usd(self) -> float | None:
        """None once a call's price is unknown."""
        return None if self._cost is None else round(self._cost, 10)
