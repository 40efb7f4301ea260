"""One reader's `text_delta` and `text_reset`, from the trace and from replies that are arriving."""

from collections.abc import Callable, Mapping, Sequence

from flowengine.serving.feed import Arriving
from flowengine.trace import events as e
from flowengine.trace.requests import reply_text
from flowengine.values import Json
from flowengine.views.text_stream import TextStream


class Deltas:
    def __init__(self) -> None:
        self._due: list[Json] = []
        self._stream = TextStream(self._due.append)
        #: By address, what the reader has of each reply that it knows to be under way.
        self._given: dict[str, Arriving] = {}

    def resume(
        self, events: Sequence[e.Event], after: int, is_sent: Callable[[e.Event], bool]
    ) -> list[Json]:
        """Go on after that event. Gives resets for the text that the reader may have beyond it."""
        self._stream.history(events[:after])
        for event in events[:after]:
            self._track(event)
        doubtful = list(self._given)
        for event in events[after:]:
            if isinstance(event, e.ModelRequested) or (
                isinstance(event, e.Answered) and event.is_unstreamed
            ):
                doubtful.append(event.at)
            if is_sent(event):  # The reader lacks it, and so all that follows.
                break
        return [{"type": "text_reset", "at": at} for at in dict.fromkeys(doubtful)]

    def before(self, event: e.Event) -> list[Json]:
        """What the reader must get before this event."""
        if isinstance(event, e.ModelReply) and (given := self._given.get(event.at)):
            self._complete(event.at, "".join(given.pieces), reply_text(event.content))
        self._track(event)
        self._stream.event(event)
        return self._take()

    def arrived(self, replies: Mapping[str, Arriving]) -> list[Json]:
        for at, given in self._given.items():
            if (reply := replies.get(at)) and reply.request == given.request:
                new = reply.pieces[len(given.pieces) :]
                given.pieces.extend(new)
                self._stream.text(at, "".join(new))
        return self._take()

    def _complete(self, at: str, given: str, whole: str) -> None:
        if not whole.startswith(given):
            self._due.append({"type": "text_reset", "at": at})
            given = ""
        self._stream.text(at, whole[len(given) :])

    def _track(self, event: e.Event) -> None:
        if isinstance(event, e.ModelRequested):
            self._given[event.at] = Arriving(event.seq, [])
        elif isinstance(event, e.ModelReply | e.ModelFailed):
            self._given.pop(event.at, None)

    def _take(self) -> list[Json]:
        due = self._due.copy()
        self._due.clear()
        return due
