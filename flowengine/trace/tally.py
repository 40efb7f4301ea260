"""What a run has used, added up from its events."""

from typing import Any

from flowengine.trace.events import COUNTERS, Event, ModelFailed, ModelReply, RunFinished, RunStatus
from flowengine.trace.journal import Observer
from flowengine.values import Json

_ZEROS = (0,) * len(COUNTERS)
_CACHE_COUNTERS = ("cache_creation_input_tokens", "cache_read_input_tokens")


def total_tokens(usage: dict[str, int]) -> int:
    return sum(map(usage.get, COUNTERS, _ZEROS))


class Tally(Observer):
    """Counts what servers reported. A reused reply is a turn that costs nothing."""

    def __init__(self) -> None:
        self.turns = 0
        self._counters = dict.fromkeys(COUNTERS, 0)
        self._cost: float | None = 0.0
        self._saved: float | None = 0.0

    def event(self, event: Event) -> None:
        if isinstance(event, ModelReply):
            self.turns += 1
            if event.reused:
                return
            if self._saved is not None and any(map(event.usage.get, _CACHE_COUNTERS)):
                saved = event.cache_saved_usd
                self._saved = None if saved is None else self._saved + saved
        elif not isinstance(event, ModelFailed):
            return
        for counter in COUNTERS:
            self._counters[counter] += event.usage.get(counter, 0)
        if self._cost is not None:
            self._cost = None if event.cost_usd is None else self._cost + event.cost_usd

    def finished(self, status: RunStatus, **fields: Any) -> RunFinished:
        """The ending of a run that has used this much."""
        used: Json = {"turns": self.turns, "usage": self.usage, "cost_usd": self.cost_usd}
        return RunFinished(status=status, cache_saved_usd=self.cache_saved_usd, **used, **fields)

    @property
    def usage(self) -> dict[str, int]:
        return {**self._counters, "total_tokens": total_tokens(self._counters)}

    @property
    def cost_usd(self) -> float | None:
        """None once a call's price is unknown."""
        return None if self._cost is None else round(self._cost, 10)

    @property
    def cache_saved_usd(self) -> float | None:
        """Against the same calls with no cache. None once that is unknown for a call."""
        return None if self._saved is None else round(self._saved, 10)
