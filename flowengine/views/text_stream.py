"""A run's text as it arrives, for a reader who shows it: `text_delta` and `text_reset`."""

from collections.abc import Callable, Sequence

from flowengine.trace import events as e
from flowengine.trace.journal import Observer
from flowengine.trace.requests import reply_text
from flowengine.values import Json, as_text

_GOES_ON = ("tool_use", "pause_turn")


class TextStream(Observer):
    """A reply whose pieces never came here, as from a worker or a script, is one delta."""

    def __init__(self, emit: Callable[[Json], None]) -> None:
        self._emit = emit
        self._open: dict[str, bool] = {}  # the turns that may be shown: whether any text was
        self._unaccepted: dict[str, str] = {}  # by agent, a shown reply that may be asked again
        self._stale: set[str] = set()

    def history(self, events: Sequence[e.Event]) -> None:
        """What is over is not told again."""
        emit, self._emit = self._emit, lambda item: None
        super().history(events)
        self._emit, last = emit, {event.at: event for event in events}
        # A reader may hold text of a try that was cut off, and that is now made again.
        cut_off = (e.ModelRequested, e.ModelFailed)
        self._stale = {at for at, event in last.items() if isinstance(event, cut_off)}

    def text(self, at: str, piece: str) -> None:
        if piece and at in self._open:
            self._open[at] = True
            self._emit({"type": "text_delta", "at": at, "text": piece})

    def event(self, event: e.Event) -> None:
        at = event.at
        match event:
            case e.ModelRequested():
                self._reset(self._unaccepted.pop(e.parent_of(at), None))
                self._reset(at if self._open.pop(at, False) or at in self._stale else None)
                self._stale.discard(at)
                if not (event.withheld or event.summary_of):
                    self._open[at] = False
            case e.ModelFailed():
                self._reset(at if self._open.pop(at, False) else None)
            case e.ModelReply() if at in self._open:
                if not self._open[at]:
                    self.text(at, reply_text(event.content))
                if self._open.pop(at) and event.stop_reason not in _GOES_ON:
                    self._unaccepted[e.parent_of(at)] = at
            case e.Answered():
                if self._unaccepted.get(e.parent_of(at)) == at:
                    del self._unaccepted[e.parent_of(at)]
                if event.is_unstreamed:
                    self._emit({"type": "text_delta", "at": at, "text": as_text(event.output)})
            case e.UserSaid(before=None):
                self._unaccepted.pop(e.parent_of(at), None)
            case e.StepFinished() if event.settled:
                self._unaccepted.pop(at, None)

    def _reset(self, at: str | None) -> None:
        if at:
            self._emit({"type": "text_reset", "at": at})
