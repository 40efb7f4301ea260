"""What this process hears of a run, for those who follow it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from flowengine.trace.events import Event, ModelFailed, ModelReply, ModelRequested
from flowengine.trace.follow import Notifier


class Arriving(NamedTuple):
    request: int  # the `seq` of its `model_requested`
    pieces: list[str]


class Feed(Notifier):
    """It holds each unfinished reply once. A reader takes what it lacks, so none has a queue."""

    def __init__(self) -> None:
        super().__init__()
        self.replies: dict[str, Arriving] = {}
        self.on_text: set[Callable[[], None]] = set()

    def history(self, events: Sequence[Event]) -> None:
        pass

    def event(self, event: Event) -> None:
        if isinstance(event, ModelRequested):
            self.replies[event.at] = Arriving(event.seq, [])
        elif isinstance(event, ModelReply | ModelFailed):
            self.replies.pop(event.at, None)
        self.notify()

    def text(self, at: str, piece: str) -> None:
        if reply := self.replies.get(at):
            reply.pieces.append(piece)
            for wake in self.on_text:
                wake()

    @contextmanager
    def hearing_all(self) -> Iterator[None]:
        """While the run waits for its turn here, or is at work."""
        self.hears_all = True
        try:
            yield
        finally:
            self.hears_all = False
            self.replies.clear()
            self.notify()
